//! One PE's steps of a sample sort, in which the array itself is where the PEs exchange their elements.
//!
//! Each PE deals its elements into buckets (`sort_partition`), and puts each where that bucket belongs in the
//! array (`sort_spread`). Then each sorts a run of buckets (`sort_buckets`). Buckets are cut by the keys' top
//! digit, which makes most of them fit the cache, and by splitters from a sample, which give every PE about the
//! same share. A splitter tells equal keys apart by their positions, so that holds whatever the keys are.

mod order;
mod radix;

use self::order::Order;
use super::access::{Access, BUDGET};
use super::scratch::Scratch;
use super::transfer::{Local, transfer_with, whole};
use super::{Slice, with_width};
use crate::element::{Element, Op};
use crate::runtime::Runtime;
use crate::span::Span;
use crate::{Result, bail};

/// A key above a position.
type Rank = u128;

#[inline(always)]
fn rank(key: u64, position: u64) -> Rank {
    u128::from(key) << 64 | u128::from(position)
}

/// A digit that spans the sampled keys. Those outside them get the first or the last value.
#[derive(Clone, Copy)]
struct Digit {
    shift: u32,
    low: u64,
    last: u64,
}

impl Digit {
    fn spanning(least: u64, most: u64, values: usize) -> Digit {
        let last = values as u64 - 1;
        let shift = (0..63).find(|shift| (most >> shift) - (least >> shift) <= last).unwrap_or(63);
        Digit { shift, low: least >> shift, last }
    }

    #[inline(always)]
    fn of(self, key: u64) -> usize {
        (key >> self.shift).saturating_sub(self.low).min(self.last) as usize
    }
}

/// An element's bucket is its digit plus the splitters that it is not below, which ascends with its rank.
///
/// While elements are dealt, buckets go by their slots: the digit, or for the bucket that a splitter begins, the
/// splitter's number after all the digits. Most elements then need no table to find theirs.
struct Buckets {
    digit: Digit,
    splitters: Vec<Rank>,
    /// For each digit, whether a splitter has it.
    split: Vec<bool>,
}

impl Buckets {
    fn new(mut samples: Vec<Rank>, shares: usize, digits: usize) -> Buckets {
        samples.sort_unstable();
        let sample = |index: usize| samples.get(index).copied().unwrap_or(0);
        let key = |rank: Rank| (rank >> 64) as u64;
        let digit = Digit::spanning(key(sample(0)), key(sample(samples.len().wrapping_sub(1))), digits);
        let splitters: Vec<Rank> = (1..shares).map(|share| sample(share * samples.len() / shares)).collect();
        let mut split = vec![false; digits];
        splitters.iter().for_each(|&splitter| split[digit.of(key(splitter))] = true);
        Buckets { digit, splitters, split }
    }

    /// Deals elements, the first of which has `position`, and returns where each bucket ends.
    async fn deal<T: Element>(
        &self,
        runtime: &Runtime,
        [source, target]: [Span<'_>; 2],
        position: u64,
        key: impl Fn(T) -> T + Copy,
    ) -> Result<Vec<usize>> {
        let (Digit { shift, low, .. }, split, slots) = (self.digit, &self.split[..], self.slots());
        let slot = move |index: usize, value: T| {
            let key = key(value).to_word();
            let digit = (key >> shift).wrapping_sub(low) as usize;
            if split.get(digit) == Some(&false) { digit } else { self.slot(key, position + index as u64) }
        };
        let mut ends = vec![0; slots.len()];
        radix::distribute(runtime, source.cells()?, target.cells()?, &mut ends, slots.iter().copied(), slot).await;
        Ok(slots.iter().map(|&slot| ends[slot]).collect())
    }

    #[cold]
    #[inline(never)]
    fn slot(&self, key: u64, position: u64) -> usize {
        let digit = self.digit.of(key);
        match self.splitters.partition_point(|&splitter| splitter <= rank(key, position)) {
            passed @ 1.. if self.first_of(passed) == digit + passed => self.split.len() + passed - 1,
            _ => digit,
        }
    }

    /// In the order of their buckets.
    fn slots(&self) -> Vec<usize> {
        let mut slots: Vec<usize> = (0..self.split.len()).collect();
        for number in 0..self.splitters.len() {
            slots.insert(self.first_of(number + 1), self.split.len() + number);
        }
        slots
    }

    /// The first bucket of a PE's share, and past the last PE the number of buckets.
    fn first_of(&self, share: usize) -> usize {
        match share.checked_sub(1).map(|before| self.splitters.get(before)) {
            None => 0,
            Some(Some(&splitter)) => self.digit.of((splitter >> 64) as u64) + share,
            Some(None) => self.split.len() + self.splitters.len(),
        }
    }
}

fn numbers(span: Span<'_>) -> Result<Vec<u64>> {
    Ok(span.cells::<f64>()?.iter().map(|cell| cell.get() as u64).collect())
}

/// The task's buffers hold every PE's samples, their positions, and room for the length of each bucket, of which
/// there are more than PEs. Positions run through the PEs' elements in PE order, and this PE's start at `position`.
/// Leaves the range of the buckets that this PE must sort in the first two registers. All numbers are f64s.
pub async fn sort_partition(slice: Slice, position: u64) -> Result<()> {
    let (runtime, array, width) = (&*slice.runtime, &slice.array, slice.dtype().width());
    let (order, shares, (own, memory)) = (Order::new(array.dtype), array.parts().len(), array.own_part(runtime)?);
    let offsets = slice.within(own);
    let source = memory.slice(offsets.start as usize * width, (offsets.end - offsets.start) as usize * width)?;
    let buckets = runtime.with_buffers(|[values, positions, lengths, _]| {
        let keys: Vec<u64> =
            with_width!(width, T => values.cells::<T>()?.iter().map(|cell| order.key(cell.get()).to_word()).collect());
        let samples = keys.into_iter().zip(numbers(positions)?).map(|(key, position)| rank(key, position)).collect();
        match (lengths.len() / 8).checked_sub(shares - 1) {
            Some(digits @ 2..) => Ok(Buckets::new(samples, shares, digits)),
            _ => bail!(Tensor, "a sort needs more buckets than PEs"),
        }
    })?;
    let target = Scratch::beside(source.len(), runtime.host.neighbours().len())?;
    let spans = [source, target.span()];
    let ends = with_width!(width, T => {
        if size_of::<T>() >= 4 && array.dtype.is_float() {
            buckets.deal::<T>(runtime, spans, position, move |value| order.key(value)).await?
        } else {
            buckets.deal::<T>(runtime, spans, position, move |value| order.integer_key(value)).await?
        }
    });
    array.partitioned.replace(Some(target));
    for (register, share) in runtime.registers().iter().zip([own, own + 1]) {
        register.set((buckets.first_of(share) as f64).to_bits());
    }
    runtime.with_buffers(|[_, _, lengths, _]| {
        let mut start = 0;
        for (length, end) in lengths.cells()?.iter().zip(ends) {
            length.set(end.saturating_sub(std::mem::replace(&mut start, end)) as f64);
        }
        Ok(())
    })
}

/// The ranges whose lengths and first indices the task's buffers hold, as f64s.
fn ranges(slice: &Slice) -> Result<Vec<Slice>> {
    slice.runtime.with_buffers(|[lengths, begins, ..]| {
        let ranges = numbers(lengths)?.into_iter().zip(numbers(begins)?);
        ranges.filter(|&(len, _)| len > 0).map(|(len, begin)| slice.narrow(begin, len)).collect()
    })
}

/// Puts this PE's buckets into `ranges`. With none, the buckets are only dropped.
pub async fn sort_spread(slice: Slice) -> Result<()> {
    let (ranges, buckets, mut done) = (ranges(&slice)?, slice.array.partitioned.take(), 0);
    let Some(buckets) = buckets.filter(|_| !ranges.is_empty()) else { return Ok(()) };
    let mut access = Access::new(&slice, true)?;
    access.begin(true).await?;
    for range in &ranges {
        let bytes = range.len as usize * slice.dtype().width();
        transfer_with(range, &mut access, Op::Store, Local::Unraced(buckets.span().slice(done, bytes)?)).await?;
        done += bytes;
    }
    access.finish().await
}

/// Sorts each of `ranges`, wherever it lies, on this PE.
pub async fn sort_buckets(slice: Slice) -> Result<()> {
    let (runtime, order, width) = (&*slice.runtime, Order::new(slice.dtype()), slice.dtype().width());
    let (ranges, mut unpaused) = (ranges(&slice)?, 0);
    let longest = ranges.iter().map(|range| range.len as usize * width).max().unwrap_or(0);
    let scratch = Scratch::beside(2 * longest, runtime.host.neighbours().len())?;
    let (own, memory) = slice.array.own_part(runtime)?;
    for range in &ranges {
        let (bytes, offsets) = (range.len as usize * width, range.within(own));
        let mut halves = [scratch.span().slice(0, bytes)?, scratch.span().slice(bytes, bytes)?];
        let in_place = offsets.end - offsets.start == range.len;
        if in_place {
            halves[0] = memory.slice(offsets.start as usize * width, bytes)?;
        } else {
            whole(range, Op::Load, Local::Unraced(halves[0])).await?;
        }
        let sorted =
            with_width!(width, T => radix::sort::<T>(runtime, order, [halves[0].cells()?, halves[1].cells()?]).await);
        if !in_place || sorted == 1 {
            whole(range, Op::Store, Local::Unraced(halves[sorted])).await?;
        }
        unpaused += range.len as usize;
        if unpaused >= BUDGET / 2 {
            unpaused = 0;
            runtime.pause().await;
        }
    }
    Ok(())
}
