// Written by scripts/constants from crates/phyllo-core/src/collectives/algorithms/operation.rs. Do not edit.
export const COLLECTIVE_OUTCOME_DONE = 0;
export const COLLECTIVE_OUTCOME_REFUSED = 1;
export const COLLECTIVE_OUTCOME_ANNOUNCED = 2;
export const COLLECTIVE_OUTCOME_NAMES = ["done", "refused", "announced"] as const;
