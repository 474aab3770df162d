// Written by scripts/constants from crates/phyllo-kernels/src/dtype.rs. Do not edit.
export const DTYPE_I8 = 0;
export const DTYPE_U8 = 1;
export const DTYPE_I16 = 2;
export const DTYPE_U16 = 3;
export const DTYPE_I32 = 4;
export const DTYPE_U32 = 5;
export const DTYPE_I64 = 6;
export const DTYPE_U64 = 7;
export const DTYPE_F32 = 8;
export const DTYPE_F64 = 9;
export const DTYPE_NAMES = ["i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "f32", "f64"] as const;
