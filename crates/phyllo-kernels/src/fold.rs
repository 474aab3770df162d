//! Reducing consecutive elements to one total: their sum, product, minimum or maximum.

use crate::element::{Element, Op};
use crate::span::{Bulk, Span, Volatile};
use crate::{DType, Result, bail, with_dtype};

/// The most bytes in one call of `fold`. It keeps a sum of 32-bit integers within an i64.
pub const MAX_BYTES: usize = 256 << 10;
/// Floats are added into this many independent sums, so that an addition need not wait for the one before.
const PARTIAL_SUMS: usize = 8;

/// An integer, or for floats the bits of an f64. Sums of integers are exact, and floats add and multiply as f64s.
pub type Total = i128;

pub fn merge(dtype: DType, op: Op, a: Total, b: Total) -> Total {
    match op {
        _ if dtype.is_float() => f64::from_word(a as u64).combine(op, f64::from_word(b as u64)).to_word().into(),
        Op::Add => a.wrapping_add(b),
        Op::Min => a.min(b),
        Op::Max => a.max(b),
        _ => with_dtype!(dtype, T => T::from_word(a as u64).combine(op, T::from_word(b as u64)) as Total),
    }
}

#[allow(clippy::unnecessary_cast, reason = "the casts serve all ten types")]
pub fn fold(dtype: DType, op: Op, memory: Span<'_>) -> Result<Total> {
    if !(dtype.width()..=MAX_BYTES).contains(&memory.len()) {
        bail!(Tensor, "a fold takes from one element to {MAX_BYTES} bytes, not {} bytes", memory.len());
    }
    Ok(with_dtype!(dtype, T => {
        let elements = memory.elements::<T>()?;
        let (first, rest) = (elements[0].get(), &elements[1..]);
        let (float, real) = (dtype.is_float(), |value: f64| Total::from(value.to_bits()));
        let total = |value: T| if float { real(value as f64) } else { value as Total };
        match op {
            Op::Add if float => {
                let mut sums = [0.0; PARTIAL_SUMS];
                elements.read_blocks(|block| {
                    for group in block.chunks(PARTIAL_SUMS) {
                        sums.iter_mut().zip(group).for_each(|(sum, &value)| *sum += value as f64);
                    }
                });
                real(sums.iter().sum())
            }
            Op::Add if size_of::<T>() == 8 => each(elements, 0, |sum: Total, value| sum + value as Total),
            Op::Add => each(elements, 0, |sum: i64, value| sum + value as i64).into(),
            Op::Mul if float => real(each(elements, 1.0, |product, value| product * value as f64)),
            Op::Mul => total(each(rest, first, |a, b| a.combine(Op::Mul, b))),
            Op::Min => total(each(rest, first, |a, b| a.combine(Op::Min, b))),
            Op::Max => total(each(rest, first, |a, b| a.combine(Op::Max, b))),
            _ => bail!(Tensor, "an array has no reduction by {op:?}"),
        }
    }))
}

#[inline(always)]
fn each<T: Element, A: Copy>(elements: &[Volatile<T>], mut total: A, step: impl Fn(A, T) -> A) -> A {
    elements.read_blocks(|block| total = block.iter().copied().fold(total, &step));
    total
}
