// Written by scripts/constants from crates/phyllo-napi/src/exchange.rs. Do not edit.
export const REGISTERS = 16;
export const WORDS_AT = 128;
export const SMALL_BATCH_AT = 160;
export const INBOX_AT = 384;
export const POLL_RECEIVE = 1;
export const POLL_SPIN = 2;
export const EXCHANGE_POLL_MODE = 0;
export const EXCHANGE_POLLED = 1;
export const EXCHANGE_TARGET = 2;
export const EXCHANGE_LENGTH = 3;
export const EXCHANGE_BACKLOG_KIB = 4;
export const EXCHANGE_NAMES = ["pollMode", "polled", "target", "length", "backlogKib"] as const;
