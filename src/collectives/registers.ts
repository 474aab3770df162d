// Where a step's arguments and results lie. The first two registers hold scalar data.
export const OUTCOME = 2;
export const TEAM = 3;
export const SEQUENCE = 4;
export const CODE = 5;
export const ROOT = 6;
export const LENGTH = 7;
/** The number of the step's task, or 0 if it is done. */
export const TASK = 8;
