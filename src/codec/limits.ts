/** No encoding is longer: 1 GiB of data, and a little for the arguments around it. */
export const MAX_VALUE_BYTES: number = 2 ** 30 + 2 ** 16;

/** How many containers may lie within one another. */
export const MAX_DEPTH = 1000;
