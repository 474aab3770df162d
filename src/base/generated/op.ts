// Written by scripts/constants from crates/phyllo-kernels/src/element.rs. Do not edit.
export const OP_LOAD = 0;
export const OP_STORE = 1;
export const OP_COMPARE_EXCHANGE = 2;
export const OP_ADD = 3;
export const OP_SUB = 4;
export const OP_MUL = 5;
export const OP_DIV = 6;
export const OP_REM = 7;
export const OP_MIN = 8;
export const OP_MAX = 9;
export const OP_AND = 10;
export const OP_OR = 11;
export const OP_XOR = 12;
export const OP_SHL = 13;
export const OP_SHR = 14;
export const OP_NAMES = ["load", "store", "compareExchange", "add", "sub", "mul", "div", "rem", "min", "max", "and", "or", "xor", "shl", "shr"] as const;
