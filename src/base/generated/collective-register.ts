// Written by scripts/constants from crates/phyllo-napi/src/collectives.rs. Do not edit.
export const COLLECTIVE_REGISTER_FIRST = 0;
export const COLLECTIVE_REGISTER_SECOND = 1;
export const COLLECTIVE_REGISTER_TEAM = 2;
export const COLLECTIVE_REGISTER_SEQUENCE = 3;
export const COLLECTIVE_REGISTER_CODE = 4;
export const COLLECTIVE_REGISTER_ROOT = 5;
export const COLLECTIVE_REGISTER_LENGTH = 6;
export const COLLECTIVE_REGISTER_OUTCOME = 7;
export const COLLECTIVE_REGISTER_TASK = 8;
export const COLLECTIVE_REGISTER_NAMES = ["first", "second", "team", "sequence", "code", "root", "length", "outcome", "task"] as const;
