// Written by scripts/constants from crates/phyllo-core/src/memory/host/local_peer.rs. Do not edit.
export const ARMED_AT = 0;
export const WATCHING_AT = 128;
export const LOGGING_AT = 132;
export const WRITE_LOG_AT = 12288;
export const WRITE_LOG_BYTES = 4096;
export const BARRIERS_AT = 16384;
