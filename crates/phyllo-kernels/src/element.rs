//! The arithmetic of one element, plain and atomic, shared by regions, arrays and collectives.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use bytemuck::Pod;

use crate::span::{Atom, Span};
use crate::{DType, Result, bail, coded_enum, with_dtype};

coded_enum! {
    "op",
    /// An operation on one element. The bitwise ones come last.
    pub enum Op { Load, Store, CompareExchange, Add, Sub, Mul, Div, Rem, Min, Max, And, Or, Xor, Shl, Shr }
}

impl Op {
    /// Also refuses a bitwise operation on floats.
    pub fn from_code(code: u32, dtype: DType) -> Result<Op> {
        match Op::ALL.get(code as usize) {
            Some(op) if dtype.is_float() && op.is_bitwise() => {
                bail!(Tensor, "{} has no bitwise operations", dtype.name())
            }
            Some(&op) => Ok(op),
            None => bail!(Tensor, "{code} is not the code of an operation"),
        }
    }

    pub fn is_bitwise(self) -> bool {
        self as u8 >= Op::And as u8
    }
}

/// The methods inline, so a loop with a constant `op` compiles to that operation alone.
pub trait Element: Pod + PartialOrd + Send + Sync {
    type Atom: Atom;
    const DTYPE: DType;

    /// From the low bits of a word.
    fn from_word(word: u64) -> Self;
    fn to_word(self) -> u64;
    /// The element's new value. Callers refuse an integer division by zero, which here changes nothing.
    fn combine(self, op: Op, operand: Self) -> Self;
    /// A relaxed load: it never sees a torn element, and orders nothing.
    fn read(atom: &Self::Atom) -> Self;
    /// A relaxed store.
    fn write(atom: &Self::Atom, value: Self);
    /// Compares bits, and returns the previous value.
    fn compare_exchange(atom: &Self::Atom, expected: Self, value: Self) -> Self;
    /// Applies `combine` atomically, and returns the previous value.
    fn update(atom: &Self::Atom, op: Op, operand: Self) -> Self;
}

macro_rules! element {
    ($dtype:ident $type:ty, $bits:ty, $atom:ty, integer: $integer:literal, |$a:ident, $op:ident, $b:ident| $combine:expr) => {
        impl Element for $type {
            type Atom = $atom;
            const DTYPE: DType = DType::$dtype;

            #[inline(always)]
            fn from_word(word: u64) -> Self {
                bytemuck::cast(word as $bits)
            }

            #[inline(always)]
            fn to_word(self) -> u64 {
                bytemuck::cast::<Self, $bits>(self).into()
            }

            #[inline(always)]
            fn combine(self, $op: Op, $b: Self) -> Self {
                let $a = self;
                $combine
            }

            #[inline(always)]
            fn read(atom: &$atom) -> Self {
                bytemuck::cast(atom.load(Relaxed))
            }

            #[inline(always)]
            fn write(atom: &$atom, value: Self) {
                atom.store(bytemuck::cast(value), Relaxed);
            }

            #[inline(always)]
            fn compare_exchange(atom: &$atom, expected: Self, value: Self) -> Self {
                let (Ok(previous) | Err(previous)) =
                    atom.compare_exchange(bytemuck::cast(expected), bytemuck::cast(value), SeqCst, SeqCst);
                bytemuck::cast(previous)
            }

            #[inline(always)]
            fn update(atom: &$atom, op: Op, operand: Self) -> Self {
                let bits: $bits = bytemuck::cast(operand);
                bytemuck::cast(match op {
                    Op::Load => atom.load(SeqCst),
                    Op::Store => atom.swap(bits, SeqCst),
                    Op::Add if $integer => atom.fetch_add(bits, SeqCst),
                    Op::Sub if $integer => atom.fetch_sub(bits, SeqCst),
                    Op::And if $integer => atom.fetch_and(bits, SeqCst),
                    Op::Or if $integer => atom.fetch_or(bits, SeqCst),
                    Op::Xor if $integer => atom.fetch_xor(bits, SeqCst),
                    _ => {
                        let next = |old| Some(bytemuck::cast(bytemuck::cast::<$bits, Self>(old).combine(op, operand)));
                        let (Ok(previous) | Err(previous)) = atom.fetch_update(SeqCst, Relaxed, next);
                        previous
                    }
                })
            }
        }
    };
}

macro_rules! integers {
    ($($dtype:ident $type:ty, $bits:ty, $atom:ty;)+) => { $(
        element!($dtype $type, $bits, $atom, integer: true, |a, op, b| match op {
            Op::Load | Op::CompareExchange => a,
            Op::Div | Op::Rem if b == 0 => a,
            Op::Store => b,
            Op::Add => a.wrapping_add(b),
            Op::Sub => a.wrapping_sub(b),
            Op::Mul => a.wrapping_mul(b),
            Op::Div => a.wrapping_div(b),
            Op::Rem => a.wrapping_rem(b),
            Op::Min => a.min(b),
            Op::Max => a.max(b),
            Op::And => a & b,
            Op::Or => a | b,
            Op::Xor => a ^ b,
            Op::Shl => a.wrapping_shl(b.to_word() as u32),
            Op::Shr => a.wrapping_shr(b.to_word() as u32),
        });
    )+ };
}

macro_rules! floats {
    ($($dtype:ident $type:ty, $bits:ty, $atom:ty;)+) => { $(
        element!($dtype $type, $bits, $atom, integer: false, |a, op, b| match op {
            Op::Store => b,
            Op::Add => a + b,
            Op::Sub => a - b,
            Op::Mul => a * b,
            Op::Div => a / b,
            Op::Rem => a % b,
            // As Math.min and Math.max: NaN wins, and -0 is less than 0.
            Op::Min if a == b => <$type>::from_bits(a.to_bits() | b.to_bits()),
            Op::Max if a == b => <$type>::from_bits(a.to_bits() & b.to_bits()),
            Op::Min if b < a || b.is_nan() => b,
            Op::Max if b > a || b.is_nan() => b,
            _ => a,
        });
    )+ };
}

integers! {
    I8 i8, u8, AtomicU8; U8 u8, u8, AtomicU8; I16 i16, u16, AtomicU16; U16 u16, u16, AtomicU16;
    I32 i32, u32, AtomicU32; U32 u32, u32, AtomicU32; I64 i64, u64, AtomicU64; U64 u64, u64, AtomicU64;
}
floats! { F32 f32, u32, AtomicU32; F64 f64, u64, AtomicU64; }

/// One atomic operation whose type is known only at run time. Values are in the low bits of words.
#[derive(Clone, Copy, Debug)]
pub struct Atomic {
    pub dtype: DType,
    pub op: Op,
    pub operand: u64,
    pub expected: u64,
}

impl Atomic {
    /// Applies it to the element at a byte offset, and returns the previous value.
    pub fn apply(self, memory: Span<'_>, offset: usize) -> Result<u64> {
        Ok(with_dtype!(self.dtype, T => {
            let (atom, operand) = (memory.atom(offset)?, T::from_word(self.operand));
            match self.op {
                Op::CompareExchange => T::compare_exchange(atom, T::from_word(self.expected), operand),
                op => T::update(atom, op, operand),
            }
            .to_word()
        }))
    }
}
