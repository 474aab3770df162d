// Written by scripts/constants from crates/phyllo-core/src/comm/executor.rs. Do not edit.
export const WAIT_MODE_NO_WAIT = 0;
export const WAIT_MODE_SPIN = 1;
export const WAIT_MODE_BLOCK = 2;
export const WAIT_MODE_PARK = 3;
export const WAIT_MODE_NAMES = ["noWait", "spin", "block", "park"] as const;
