// Written by scripts/constants from crates/phyllo-core/src/containers/array/kind.rs. Do not edit.
export const ARRAY_KIND_ATOMIC = 0;
export const ARRAY_KIND_UNSAFE = 1;
export const ARRAY_KIND_READ_ONLY = 2;
export const ARRAY_KIND_LOCAL_LOCK = 3;
export const ARRAY_KIND_GLOBAL_LOCK = 4;
export const ARRAY_KIND_NAMES = ["atomic", "unsafe", "readOnly", "localLock", "globalLock"] as const;
