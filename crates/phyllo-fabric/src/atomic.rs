//! Atomic operations on a peer's memory.

use crate::sys::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum AtomicType {
    I8 = FI_INT8,
    U8 = FI_UINT8,
    I16 = FI_INT16,
    U16 = FI_UINT16,
    I32 = FI_INT32,
    U32 = FI_UINT32,
    I64 = FI_INT64,
    U64 = FI_UINT64,
    F32 = FI_FLOAT,
    F64 = FI_DOUBLE,
}

/// Comparisons follow C: to compare floats by their bits, use the unsigned type of that width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum AtomicOp {
    Load = FI_ATOMIC_READ,
    Swap = FI_ATOMIC_WRITE,
    CompareExchange = FI_CSWAP,
    Add = FI_SUM,
    Min = FI_MIN,
    Max = FI_MAX,
    And = FI_BAND,
    Or = FI_BOR,
    Xor = FI_BXOR,
}

/// An operation on one element, which gives the element's previous value. Values lie in the low bits.
#[derive(Clone, Copy, Debug)]
pub struct Atomic {
    pub op: AtomicOp,
    pub element: AtomicType,
    pub operand: u64,
    /// For `CompareExchange`.
    pub expected: u64,
}

const _: () = assert!(cfg!(target_endian = "little"), "a narrow operand is taken from the start of a u64");
