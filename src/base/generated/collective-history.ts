// Written by scripts/constants from crates/phyllo-core/src/collectives/check/history.rs. Do not edit.
export const HISTORY_LENGTH = 4;
