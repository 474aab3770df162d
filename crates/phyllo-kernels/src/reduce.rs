//! Combining arrays element by element, with the widest vector instructions that this processor has.

use std::sync::atomic::{Ordering, compiler_fence};

use crate::element::{Element, Op};
use crate::span::{Bulk, ConstSpan, Span};
use crate::with_dtype;
use crate::{DType, Result, bail};

crate::coded_enum! {
    "reduce-op",
    pub enum ReduceOp { Sum, Product, Min, Max, Mean, And, Or, Xor }
}

impl ReduceOp {
    #[inline]
    pub fn from_code(code: u32) -> Result<ReduceOp> {
        match ReduceOp::ALL.get(code as usize) {
            Some(&op) => Ok(op),
            None => bail!(Tensor, "{code} is not the code of a reduction"),
        }
    }
}

/// One of an operator's two operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Left,
    Right,
}

/// Takes two targets, which may be one, then the left and right operands, and their length in bytes.
type Loop = unsafe fn([*mut u8; 2], *const u8, *const u8, usize);

/// One operator on one element type.
#[derive(Clone, Copy)]
pub struct Reduction {
    pub dtype: DType,
    op: Op,
    mean: bool,
    run: Loop,
}

impl Reduction {
    #[inline(always)]
    pub fn new(dtype: DType, name: ReduceOp) -> Result<Reduction> {
        let op = match name {
            ReduceOp::Sum | ReduceOp::Mean => Op::Add,
            ReduceOp::Product => Op::Mul,
            ReduceOp::Min => Op::Min,
            ReduceOp::Max => Op::Max,
            ReduceOp::And => Op::And,
            ReduceOp::Or => Op::Or,
            ReduceOp::Xor => Op::Xor,
        };
        let mean = name == ReduceOp::Mean;
        let is_undefined = if dtype.is_float() { op.is_bitwise() } else { mean };
        if is_undefined {
            bail!(Tensor, "{} has no reduction by {name:?}", dtype.name());
        }
        Ok(Reduction { dtype, op, mean, run: choose(dtype, op) })
    }

    /// Whether the order in which members are combined can change the result.
    pub fn rounds(self) -> bool {
        self.dtype.is_float() && matches!(self.op, Op::Add | Op::Mul)
    }

    /// `target` may be one of the operands.
    #[inline]
    pub fn combine(self, target: Span<'_>, left: Span<'_>, right: Span<'_>) -> Result<()> {
        self.combine_twice([target; 2], left, right)
    }

    /// As `combine`, into two targets in one pass.
    #[inline]
    pub fn combine_twice(self, [target, mirror]: [Span<'_>; 2], left: Span<'_>, right: Span<'_>) -> Result<()> {
        let start = |span: Span<'_>| span.slice(0, target.len()).map(|span| span.start().as_ptr());
        let (targets, left, right) = ([start(target)?, start(mirror)?], start(left)?, start(right)?);
        // SAFETY: all four spans hold `target.len()` bytes, and `choose` checked the processor's features.
        unsafe { (self.run)(targets, left, right, target.len()) };
        Ok(())
    }

    /// Whether `conclude` changes anything.
    pub fn has_conclusion(self) -> bool {
        self.mean
    }

    /// Combines `other` into `target`, which is the operand on `side`.
    #[inline]
    pub fn absorb<'a>(self, target: Span<'_>, side: Side, other: impl Into<ConstSpan<'a>>) -> Result<()> {
        let other = other.into();
        if other.len() != target.len() {
            bail!(Communication, "a collective got {} bytes to combine with {}", other.len(), target.len());
        }
        let (own, other) = (target.start().as_ptr(), other.start().as_ptr().cast_const());
        let (left, right) = if side == Side::Left { (own.cast_const(), other) } else { (other, own.cast_const()) };
        // SAFETY: as in `combine_twice`; only the target is written.
        unsafe { (self.run)([own; 2], left, right, target.len()) };
        Ok(())
    }

    /// Turns the combination of `members` arrays into the result, which for a mean is a division.
    #[inline]
    pub fn conclude(self, data: Span<'_>, members: usize) -> Result<()> {
        if self.mean { self.divide(data, members) } else { Ok(()) }
    }

    fn divide(self, data: Span<'_>, members: usize) -> Result<()> {
        let single = (members as f32).to_word();
        let mut divisors =
            [if self.dtype == DType::F32 { single << 32 | single } else { (members as f64).to_word() }; 128];
        let (divisors, division) = (Span::of(&mut divisors), Reduction { run: choose(self.dtype, Op::Div), ..self });
        for offset in (0..data.len()).step_by(divisors.len()) {
            let block = data.slice(offset, divisors.len().min(data.len() - offset))?;
            division.combine(block, block, divisors)?;
        }
        Ok(())
    }

    pub fn fill_identity(self, data: Span<'_>) -> Result<()> {
        let bits = 8 * self.dtype.width() as u32;
        let signed = matches!(self.dtype, DType::I8 | DType::I16 | DType::I32 | DType::I64);
        let largest = u64::MAX >> (64 - bits + u32::from(signed));
        let (integer, float) = match self.op {
            Op::Mul => (1, 1.0),
            Op::Min => (largest, f64::INFINITY),
            Op::Max => (!largest, f64::NEG_INFINITY),
            Op::And => (u64::MAX, 0.0),
            _ => (0, 0.0),
        };
        let word = match self.dtype {
            DType::F32 => (float as f32).to_word(),
            DType::F64 => float.to_word(),
            _ => integer,
        };
        with_dtype!(self.dtype, T => data.elements::<T>()?.set_all(T::from_word(word)));
        Ok(())
    }
}

/// Types share a loop wherever their bits come out the same.
#[inline]
fn choose(dtype: DType, op: Op) -> Loop {
    macro_rules! by_width {
        ($op:ident) => {
            match dtype {
                DType::I8 | DType::U8 => widest::<u8, { Op::$op as usize }>(),
                DType::I16 | DType::U16 => widest::<u16, { Op::$op as usize }>(),
                DType::I32 | DType::U32 => widest::<u32, { Op::$op as usize }>(),
                DType::I64 | DType::U64 => widest::<u64, { Op::$op as usize }>(),
                DType::F32 => widest::<f32, { Op::$op as usize }>(),
                DType::F64 => widest::<f64, { Op::$op as usize }>(),
            }
        };
    }
    match op {
        Op::Add => by_width!(Add),
        Op::Mul => by_width!(Mul),
        Op::Min => with_dtype!(dtype, T => widest::<T, { Op::Min as usize }>()),
        Op::Max => with_dtype!(dtype, T => widest::<T, { Op::Max as usize }>()),
        Op::And => widest::<u8, { Op::And as usize }>(),
        Op::Or => widest::<u8, { Op::Or as usize }>(),
        Op::Xor => widest::<u8, { Op::Xor as usize }>(),
        _ if dtype == DType::F32 => widest::<f32, { Op::Div as usize }>(),
        _ => widest::<f64, { Op::Div as usize }>(),
    }
}

#[inline]
fn widest<T: Element, const OP: usize>() -> Loop {
    #[cfg(target_arch = "x86_64")]
    {
        macro_rules! variant {
            ($($feature:tt),+) => {
                if $(is_x86_feature_detected!($feature))&&+ {
                    $(#[target_feature(enable = $feature)])+
                    unsafe fn variant<T: Element, const OP: usize>(to: [*mut u8; 2], a: *const u8, b: *const u8, bytes: usize) {
                        // SAFETY: the caller vouches for the same things.
                        unsafe { combine_all::<T, OP>(to, a, b, bytes) }
                    }
                    return variant::<T, OP>;
                }
            };
        }
        variant!("avx512bw", "avx512dq");
        variant!("avx2");
    }
    combine_all::<T, OP>
}

/// Reads a line of each operand before it writes one, so the compiler may vectorise although they overlap.
///
/// # Safety
/// Each pointer is valid for `bytes`. They need no alignment.
#[inline(always)]
unsafe fn combine_all<T: Element, const OP: usize>(
    [target, mirror]: [*mut u8; 2],
    left: *const u8,
    right: *const u8,
    bytes: usize,
) {
    type Line = [u64; 8];
    let whole = bytes - bytes % size_of::<Line>();
    // SAFETY: every access lies below `bytes`, and every bit pattern is a `T`.
    unsafe {
        for line in 0..whole / size_of::<Line>() {
            let mut lefts = left.cast::<Line>().add(line).read_unaligned();
            let rights = right.cast::<Line>().add(line).read_unaligned();
            let (a, b) = (lefts.as_mut_ptr().cast::<T>(), rights.as_ptr().cast::<T>());
            for lane in 0..size_of::<Line>() / size_of::<T>() {
                *a.add(lane) = (*a.add(lane)).combine(Op::ALL[OP], *b.add(lane));
            }
            target.cast::<Line>().add(line).write_unaligned(lefts);
            if mirror != target {
                mirror.cast::<Line>().add(line).write_unaligned(lefts);
            }
            // Without this the compiler also vectorises across lines, by gathers that are ten times as slow.
            compiler_fence(Ordering::Release);
        }
        for index in whole / size_of::<T>()..bytes / size_of::<T>() {
            let (a, b) = (left.cast::<T>().add(index).read_unaligned(), right.cast::<T>().add(index).read_unaligned());
            let result = a.combine(Op::ALL[OP], b);
            target.cast::<T>().add(index).write_unaligned(result);
            mirror.cast::<T>().add(index).write_unaligned(result);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn loops_match_one_element_at_a_time_and_have_identities(
            dtype in prop::sample::select(&DType::ALL[..]), op in prop::sample::select(&ReduceOp::ALL[..]), pairs in prop::collection::vec(any::<(u64, u64)>(), 0..40)
        ) {
            let Ok(reduction) = Reduction::new(dtype, op) else { return Ok(()) };
            let (mut left, mut right): (Vec<u64>, Vec<u64>) = pairs.into_iter().unzip();
            let (mut result, mut kept) = (left.clone(), left.clone());
            let [result, kept, left, right] = [&mut result, &mut kept, &mut left, &mut right].map(|words| Span::of(words));
            reduction.combine(result, result, right).unwrap();
            reduction.fill_identity(kept).unwrap();
            reduction.combine(kept, left, kept).unwrap();
            with_dtype!(dtype, T => {
                let same = |a: T, b: T| a == b || (a.partial_cmp(&a).is_none() && b.partial_cmp(&b).is_none());
                let [result, kept, left, right] = [result, kept, left, right].map(|span| span.elements::<T>().unwrap());
                for index in 0..left.len() {
                    prop_assert!(same(result[index].get(), left[index].get().combine(reduction.op, right[index].get())));
                    prop_assert!(same(kept[index].get(), left[index].get()));
                }
            });
        }
    }
}
