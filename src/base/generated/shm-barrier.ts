// Written by scripts/constants from crates/phyllo-core/src/collectives/algorithms/shm_barrier.rs. Do not edit.
export const MOST_MEMBERS = 16;
export const PHASE_BYTES = 512;
export const COUNT_AT = 0;
export const WITHDRAWN_AT = 4;
export const ENTRIES_AT = 8;
export const ENTRY_BYTES = 24;
export const CODE_AT = 0;
export const VALUES_AT = 8;
