// Written by scripts/constants from crates/phyllo-kernels/src/reduce.rs. Do not edit.
export const REDUCE_OP_SUM = 0;
export const REDUCE_OP_PRODUCT = 1;
export const REDUCE_OP_MIN = 2;
export const REDUCE_OP_MAX = 3;
export const REDUCE_OP_MEAN = 4;
export const REDUCE_OP_AND = 5;
export const REDUCE_OP_OR = 6;
export const REDUCE_OP_XOR = 7;
export const REDUCE_OP_NAMES = ["sum", "product", "min", "max", "mean", "and", "or", "xor"] as const;
