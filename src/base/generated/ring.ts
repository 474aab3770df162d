// Written by scripts/constants from crates/phyllo-core/src/transport/shm/ring.rs. Do not edit.
export const CONSUMED_AT = 0;
export const WRITTEN_AT = 128;
export const CREDIT_AT = 136;
export const SLOTS_AT = 256;
export const SLOTS = 256;
export const LINE = 64;
export const BODY_AT = 16;
export const LENGTH_BITS = 17;
