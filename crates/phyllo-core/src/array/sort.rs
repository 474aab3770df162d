//! One PE's steps of a sample sort, in which the array itself is where the PEs exchange their elements.
//!
//! Each PE sorts its elements into one bucket for each PE (`sort_partition`) and puts every bucket where
//! that bucket belongs in the array (`sort_spread`). Then each sorts one bucket (`sort_range`). Equal keys are
//! told apart by their positions, so the buckets are of about one size whatever the keys are.

use std::cell::Cell;

use super::access::BUDGET;
use super::scratch::Scratch;
use super::transfer::{Local, whole};
use super::{Slice, with_width};
use crate::element::{Element, Op};
use crate::runtime::Runtime;
use crate::span::Span;
use crate::{DType, Result, bail};

const DIGIT_BITS: usize = 11;
const DIGITS: usize = 1 << DIGIT_BITS;
const PIECE: usize = 2 * BUDGET;

/// Maps an element's bits to an unsigned key of the same order, with -0 before 0 and NaN last.
#[derive(Clone, Copy)]
struct Order {
    sign: u64,
    /// The bits that are flipped in a negative value.
    magnitude: u64,
    /// Negative NaNs would have the lowest keys; subtracting this wraps them round to the top.
    nans: u64,
}

impl Order {
    fn new(dtype: DType) -> Order {
        let sign = 1 << (8 * dtype.width() - 1);
        match dtype {
            DType::F32 => Order { sign, magnitude: sign - 1, nans: (1 << 23) - 1 },
            DType::F64 => Order { sign, magnitude: sign - 1, nans: (1 << 52) - 1 },
            DType::I8 | DType::I16 | DType::I32 | DType::I64 => Order { sign, magnitude: 0, nans: 0 },
            _ => Order { sign: 0, magnitude: 0, nans: 0 },
        }
    }

    #[inline(always)]
    fn key<T: Element>(self, value: T) -> u64 {
        let bits = value.to_word();
        let negative = (bits >> (8 * size_of::<T>() - 1)).wrapping_neg();
        T::from_word((bits ^ self.sign ^ (negative & self.magnitude)).wrapping_sub(self.nans)).to_word()
    }
}

/// The task's buffers hold every PE's samples, their positions as f64s, and room for the length of each bucket,
/// also as f64s. Positions run through the PEs' elements in PE order, and this PE's start at `position`.
pub async fn sort_partition(slice: Slice, position: u64) -> Result<()> {
    let (runtime, array, width) = (&*slice.runtime, &slice.array, slice.dtype().width());
    let (order, buckets, (own, memory)) = (Order::new(array.dtype), array.parts().len(), array.own_part(runtime)?);
    let offsets = slice.within(own);
    let source = memory.slice(offsets.start as usize * width, (offsets.end - offsets.start) as usize * width)?;
    let mut samples: Vec<u128> = runtime.with_buffers(|[values, positions, ..]| {
        let positions = positions.cells::<f64>()?.iter().map(|position| position.get() as u64);
        with_width!(width, T => {
            Ok(values.cells::<T>()?.iter().zip(positions).map(|(value, at)| rank(order.key(value.get()), at)).collect())
        })
    })?;
    samples.sort_unstable();
    let splitter = |bucket| samples.get(bucket * samples.len() / buckets).copied().unwrap_or(0);
    let splitters: Vec<u128> = (1..buckets).map(splitter).collect();
    let target = Scratch::beside(source.len(), runtime.host.neighbours().len())?;
    let mut counts = vec![0; buckets];
    with_width!(width, T => {
        let bucket = |index: usize, value: T| {
            let rank = rank(order.key(value), position + index as u64);
            splitters.partition_point(|&splitter| splitter <= rank)
        };
        visit(runtime, source.cells()?, |index, value| counts[bucket(index, value)] += 1).await;
        distribute(runtime, source.cells()?, target.span().cells()?, &mut counts.clone(), bucket).await;
    });
    array.partitioned.replace(Some(target));
    runtime.with_buffers(|[_, _, lengths, _]| {
        lengths.cells()?.iter().zip(counts).for_each(|(length, count)| length.set(count as f64));
        Ok(())
    })
}

#[inline(always)]
fn rank(key: u64, position: u64) -> u128 {
    u128::from(key) << 64 | u128::from(position)
}

/// The task's buffers hold, as f64s, the length of each of this PE's buckets and the index where it goes.
/// With none, the buckets are only dropped.
pub async fn sort_spread(slice: Slice) -> Result<()> {
    let numbers =
        |span: Span<'_>| span.cells::<f64>().map(|cells| cells.iter().map(|cell| cell.get() as u64).collect());
    let (lengths, begins): (Vec<u64>, Vec<u64>) =
        slice.runtime.with_buffers(|[lengths, begins, ..]| Ok((numbers(lengths)?, numbers(begins)?)))?;
    let (buckets, mut done) = (slice.array.partitioned.take(), 0);
    for (len, begin) in lengths.into_iter().zip(begins) {
        let Some(buckets) = &buckets else { bail!(Runtime, "the steps of a sort are out of order") };
        let (target, bytes) = (slice.narrow(begin, len)?, len as usize * slice.dtype().width());
        whole(&target, Op::Store, Local::Own(buckets.span().slice(done, bytes)?)).await?;
        done += bytes;
    }
    Ok(())
}

/// Sorts a slice, wherever it lies, on this PE.
pub async fn sort_range(slice: Slice) -> Result<()> {
    let (runtime, order, width) = (&*slice.runtime, Order::new(slice.dtype()), slice.dtype().width());
    let bytes = slice.len as usize * width;
    let scratch = Scratch::beside(2 * bytes, runtime.host.neighbours().len())?;
    let halves = [scratch.span().slice(0, bytes)?, scratch.span().slice(bytes, bytes)?];
    whole(&slice, Op::Load, Local::Own(halves[0])).await?;
    let sorted = with_width!(width, T => radix_sort::<T>(runtime, order, halves).await?);
    whole(&slice, Op::Store, Local::Own(sorted)).await
}

/// Sorts the first span, lowest digit first, with the help of the second. Returns the one with the result.
async fn radix_sort<'a, T: Element>(runtime: &Runtime, order: Order, mut spans: [Span<'a>; 2]) -> Result<Span<'a>> {
    let passes = const { (8 * size_of::<T>()).div_ceil(DIGIT_BITS) };
    let digit = move |value: T, pass: usize| (order.key(value) >> (pass * DIGIT_BITS)) as usize % DIGITS;
    let mut histograms = vec![[0; DIGITS]; passes];
    let counts = &mut histograms[..passes];
    visit(runtime, spans[0].cells()?, move |_, value| {
        (0..const { (8 * size_of::<T>()).div_ceil(DIGIT_BITS) }).for_each(|pass| counts[pass][digit(value, pass)] += 1);
    })
    .await;
    for (pass, counts) in histograms.iter_mut().enumerate() {
        // A digit that all keys share moves nothing.
        if !counts.contains(&(spans[0].len() / size_of::<T>())) {
            distribute(runtime, spans[0].cells()?, spans[1].cells()?, counts, move |_, value| digit(value, pass)).await;
            spans.reverse();
        }
    }
    Ok(spans[0])
}

/// Moves elements into buckets of the given lengths, and keeps their order within each.
async fn distribute<T: Element>(
    runtime: &Runtime,
    source: &[Cell<T>],
    target: &[Cell<T>],
    lengths: &mut [usize],
    bucket: impl Fn(usize, T) -> usize,
) {
    let (next, mut start) = (lengths, 0);
    next.iter_mut().for_each(|length| start += std::mem::replace(length, start));
    visit(runtime, source, move |index, value| {
        let place = &mut next[bucket(index, value)];
        // A program that writes to the array while it is sorted gets no order, but no panic either.
        if let Some(cell) = target.get(*place) {
            cell.set(value);
        }
        *place += 1;
    })
    .await;
}

async fn visit<T: Element>(runtime: &Runtime, cells: &[Cell<T>], mut visitor: impl FnMut(usize, T)) {
    // Apart from the future, so that the visitor's state can live in registers.
    #[inline(never)]
    fn piece<T: Element, V: FnMut(usize, T)>(cells: &[Cell<T>], first: usize, mut visitor: V) -> V {
        (first..).zip(cells).for_each(|(index, cell)| visitor(index, cell.get()));
        visitor
    }
    for (first, cells) in (0..).step_by(PIECE).zip(cells.chunks(PIECE)) {
        if first > 0 {
            runtime.pause().await;
        }
        visitor = piece(cells, first, visitor);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_order_floats_with_every_nan_last() {
        let ascending = [f64::NEG_INFINITY, -1.0, -5e-324, -0.0, 0.0, 5e-324, 2.0, f64::INFINITY];
        let wide = |value: f64| Order::new(DType::F64).key(value.to_bits());
        let narrow = |value: f64| Order::new(DType::F32).key((value as f32).to_bits());
        assert!(ascending.map(wide).is_sorted_by(|a, b| a < b) && ascending.map(narrow).is_sorted());
        for nan in [f64::NAN, -f64::NAN, f64::from_bits(u64::MAX), f64::from_bits(0xfff0_0000_0000_0001)] {
            assert!(wide(nan) > wide(f64::INFINITY) && narrow(nan) > narrow(f64::INFINITY));
        }
    }
}
