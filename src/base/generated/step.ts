// Written by scripts/constants from crates/phyllo-core/src/comm/executor.rs. Do not edit.
export const STEP_DONE = 0;
export const STEP_WAITING = 1;
export const STEP_ADVANCED = 2;
export const STEP_OTHERS_ADVANCED = 3;
export const STEP_QUEUED = 4;
export const STEP_PARKED = 5;
export const STEP_NAMES = ["done", "waiting", "advanced", "othersAdvanced", "queued", "parked"] as const;
