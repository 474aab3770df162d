//! The inclusive prefix reduction of private elements, whose bytes must be aligned for their type.

use bytemuck::cast_slice_mut;

use crate::element::{Element, Op};
use crate::{DType, Result, bail, with_dtype};

/// Scans in place, going on from `carry`, and returns the last value. Values are in the low bits of words.
pub fn scan(dtype: DType, op: Op, elements: &mut [u8], carry: Option<u64>) -> Option<u64> {
    #[inline(always)]
    fn run<T: Element>(values: &mut [T], op: Op, mut total: T) -> T {
        for value in values {
            total = total.combine(op, *value);
            *value = total;
        }
        total
    }
    with_dtype!(dtype, T => {
        let mut values = cast_slice_mut::<u8, T>(elements);
        let start = carry.map(T::from_word).or_else(|| values.split_off_first_mut().copied())?;
        // Sums, the common case, get a loop without the choice of operation.
        Some(if op == Op::Add { run(values, Op::Add, start) } else { run(values, op, start) }.to_word())
    })
}

/// Turns running sums into running means. `before` elements came before the first.
pub fn sums_to_means(dtype: DType, sums: &mut [u8], before: u64) -> Result<()> {
    let counts = (before + 1..).map(|count| count as f64);
    match dtype {
        DType::F32 => cast_slice_mut(sums)
            .iter_mut()
            .zip(counts)
            .for_each(|(sum, n): (&mut f32, _)| *sum = (f64::from(*sum) / n) as f32),
        DType::F64 => cast_slice_mut(sums).iter_mut().zip(counts).for_each(|(sum, n): (&mut f64, _)| *sum /= n),
        _ => bail!(Tensor, "{} has no mean", dtype.name()),
    }
    Ok(())
}
