//! One PE's steps of a sample sort, in which the array itself is where the PEs exchange their elements.
//!
//! Each PE deals its elements into buckets (`sort_deal`), and puts each where that bucket belongs in the array
//! (`sort_spread`). Then each sorts a run of buckets (`sort_buckets`). A sample (`sort_sample`) cuts the buckets
//! so that most fit the cache. A common key gets a bucket to itself, which needs no sorting, so the work divides
//! evenly whatever the keys are.

mod buckets;
mod chunks;
mod deal;
mod order;
mod radix;
mod sorter;

use std::hash::{BuildHasher, RandomState};

use self::buckets::Buckets;
use self::deal::Dealt;
use self::order::Order;
use self::sorter::Sorter;
use super::access::Access;
use super::scratch::Scratch;
use super::transfer::{BYTES_A_UNIT, Local, transfer_with, whole};
use super::{Array, Slice, with_width};
use crate::{Result, bail};
use phyllo_kernels::element::{Element, Op};
use phyllo_kernels::span::Span;

/// The most of a bucket that is put in one go.
const PUT_BYTES: usize = 128 << 10;

/// A PE's elements, between `sort_deal` and `sort_spread`.
pub struct Sorting {
    buckets: Buckets,
    dealt: Dealt,
}

fn own_elements(slice: &Slice) -> Result<Span<'_>> {
    let ((own, memory), width) = (slice.array.own_part(&slice.comm)?, slice.dtype().width());
    let offsets = slice.within(own);
    memory.slice(offsets.start as usize * width, (offsets.end - offsets.start) as usize * width)
}

/// Fills the task's first buffer from this PE's elements: one from a random place in each of some equal stretches, so
/// that no pattern in the keys can skew it.
pub async fn sort_sample(slice: Slice) -> Result<()> {
    let (elements, width, random) = (own_elements(&slice)?, slice.dtype().width(), RandomState::new());
    slice.comm.with_buffers(|[samples, ..]| {
        let (len, count) = (elements.len() / width, samples.len() / width);
        (0..count).try_for_each(|stretch| {
            let pick = (stretch * len + random.hash_one(stretch) as usize % len.max(1)) / count;
            samples.slice(stretch * width, width)?.copy_from(elements.slice(pick * width, width)?)
        })
    })
}

/// The task's first buffer holds every PE's samples. The second, whose length is a power of two, takes this PE's
/// length of each bucket. Here and below, lengths and indices are f64s.
pub async fn sort_deal(slice: Slice) -> Result<()> {
    let (comm, array, order) = (&*slice.comm, &slice.array, Order::new(slice.dtype()));
    let sorting = with_width!(slice.dtype().width(), T => {
        let buckets = comm.with_buffers(|[samples, lengths, ..]| {
            let keys: Vec<u64> = samples.cells::<T>()?.iter().map(|cell| order.key(cell.get()).to_word()).collect();
            match lengths.len() / size_of::<f64>() {
                room @ 4.. if room.is_power_of_two() && !keys.is_empty() => Ok(Buckets::new(keys, room / 2, array.parts().len())),
                room => bail!(Tensor, "a sort cannot make {room} buckets from {} samples", keys.len()),
            }
        })?;
        let elements = own_elements(&slice)?.cells::<T>()?;
        Sorting { dealt: Dealt::new(comm, elements, order, &buckets, array.idle.take()).await?, buckets }
    });
    comm.with_buffers(|[_, lengths, ..]| set(lengths, sorting.dealt.lengths.iter().map(|&length| length as u64)))?;
    array.sorting.replace(Some(sorting));
    Ok(())
}

/// Forgets what `sort_deal` made, when another PE has failed.
pub fn sort_abandon(array: &Array) {
    array.sorting.take();
}

fn numbers(span: Span<'_>) -> Result<Vec<u64>> {
    Ok(span.cells::<f64>()?.iter().map(|cell| cell.get() as u64).collect())
}

fn set(span: Span<'_>, numbers: impl IntoIterator<Item = u64>) -> Result<()> {
    span.cells()?.iter().zip(numbers).for_each(|(cell, number)| cell.set(number as f64));
    Ok(())
}

/// The part that holds all of a range, if one does, and the range's first byte there.
fn holder(range: &Slice) -> Option<(usize, usize)> {
    let (mut offset, mut part) = ([range.begin], [0]);
    range.array.layout.locate(&mut offset, &mut part);
    let (part, offsets) = (part[0] as usize, range.within(part[0] as usize));
    (offsets.end - offsets.start == range.len).then_some((part, offsets.start as usize * range.dtype().width()))
}

/// Puts this PE's elements into the ranges of their buckets. The task's first two buffers hold each bucket's length on
/// all PEs, and on the lower PEs. The others take the lengths and first indices that this PE's `sort_buckets` needs.
pub async fn sort_spread(slice: Slice) -> Result<()> {
    let Some(Sorting { buckets, mut dealt }) = slice.array.sorting.take() else {
        bail!(Runtime, "a sort has no elements to spread");
    };
    let (width, (own, _), mut pieces) = (slice.dtype().width(), slice.array.own_part(&slice.comm)?, Vec::new());
    slice.comm.with_buffers(|[totals, lower, lengths, begins]| {
        let totals = numbers(totals)?;
        let starts = totals.iter().scan(0, |end, total| Some(std::mem::replace(end, *end + total)));
        for ((start, lower), &length) in starts.clone().zip(numbers(lower)?).zip(&dealt.lengths) {
            pieces.extend(slice.narrow(start + lower, length as u64)?.pieces((PUT_BYTES / width) as u64));
        }
        set(lengths, buckets.share(&totals, own, slice.array.parts().len())).and(set(begins, starts))
    })?;
    let scratch = Scratch::new(PUT_BYTES)?;
    let mut access = Access::new(&slice, true)?;
    access.begin(true).await?;
    for piece in &pieces {
        let bytes = piece.len as usize * width;
        if let Some((part, start)) = holder(piece)
            && let Some(memory) = access.in_place(part)
        {
            access.spend(bytes / BYTES_A_UNIT).await;
            access.count_in_place(part, piece.len as usize);
            dealt.take(memory.slice(start, bytes)?)?;
        } else {
            let copy = scratch.span().slice(0, bytes)?;
            dealt.take(copy)?;
            transfer_with(piece, &mut access, Op::Store, Local::Unraced(copy)).await?;
        }
    }
    slice.array.idle.set(dealt.into_idle());
    access.finish().await
}

/// Sorts, on this PE and wherever they lie, the ranges whose lengths and first indices the task's buffers hold.
pub async fn sort_buckets(slice: Slice) -> Result<()> {
    let (comm, width) = (&*slice.comm, slice.dtype().width());
    let ranges = comm.with_buffers(|[lengths, begins, ..]| {
        let ranges = numbers(lengths)?.into_iter().zip(numbers(begins)?);
        ranges.filter(|&(len, _)| len > 0).map(|(len, begin)| slice.narrow(begin, len)).collect::<Result<Vec<_>>>()
    })?;
    let (own, memory) = slice.array.own_part(comm)?;
    let own_start = |range: &Slice| holder(range).filter(|&(part, _)| part == own).map(|(_, start)| start);
    let longest = ranges.iter().filter(|range| own_start(range).is_none()).map(|range| range.len as usize).max();
    let scratch = Scratch::beside(longest.unwrap_or(0) * width, comm.host.local_peers().len())?;
    with_width!(width, T => {
        let mut sorter = Sorter::<T>::new(comm, Order::new(slice.dtype()));
        for range in &ranges {
            let bytes = range.len as usize * width;
            if let Some(start) = own_start(range) {
                sorter.sort(memory.slice(start, bytes)?).await?;
            } else {
                let copy = scratch.span().slice(0, bytes)?;
                whole(range, Op::Load, Local::Unraced(copy)).await?;
                sorter.sort(copy).await?;
                whole(range, Op::Store, Local::Unraced(copy)).await?;
            }
        }
    });
    Ok(())
}
