//! Moving elements by a digit, with pauses for JavaScript.

use std::cell::Cell;

use super::order::Order;
use crate::array::access::BUDGET;
use crate::element::{Element, Op};
use crate::runtime::Runtime;

/// The counters of a digit stay in the first-level cache.
const MOST_DIGIT_BITS: u32 = 12;
const PIECE: usize = 2 * BUDGET;

/// Sorts the first slice, lowest digit first, with the help of the second. Returns which has the result.
pub async fn sort<T: Element>(runtime: &Runtime, order: Order, cells: [&[Cell<T>]; 2]) -> usize {
    if !order.is_plain() {
        visit(runtime, cells[0], move |_, cell| cell.set(order.key(cell.get()))).await;
    }
    // Only the bits in which the keys differ need sorting.
    let (first, mut differing) = (cells[0].first().map_or(T::zeroed(), Cell::get), T::zeroed());
    for (number, piece) in cells[0].chunks(8 * PIECE).enumerate() {
        if number > 0 {
            runtime.pause().await;
        }
        differing = piece.iter().fold(differing, |bits, cell| bits.combine(Op::Or, cell.get().combine(Op::Xor, first)));
    }
    let (low, high) = (differing.to_word().trailing_zeros(), u64::BITS - differing.to_word().leading_zeros());
    let bits = high.saturating_sub(low);
    let passes = bits.div_ceil(cells[0].len().max(1).ilog2().clamp(4, MOST_DIGIT_BITS));
    let digit_bits = bits.div_ceil(passes.max(1));
    let mut lengths = vec![0; 1 << digit_bits];
    for pass in 0..passes {
        let (shift, mask, from) = (low + pass * digit_bits, lengths.len() - 1, pass as usize % 2);
        let digit = move |_, key: T| (key.to_word() >> (shift % u64::BITS)) as usize & mask;
        distribute(runtime, cells[from], cells[1 - from], &mut lengths, 0..mask + 1, digit).await;
    }
    let sorted = passes as usize % 2;
    if !order.is_plain() {
        visit(runtime, cells[sorted], move |_, cell| cell.set(order.value(cell.get()))).await;
    }
    sorted
}

/// Moves elements into buckets that lie in `sequence`, keeping their order within each. Leaves their `ends`.
pub async fn distribute<T: Element>(
    runtime: &Runtime,
    source: &[Cell<T>],
    target: &[Cell<T>],
    ends: &mut [usize],
    sequence: impl Iterator<Item = usize>,
    bucket: impl Fn(usize, T) -> usize + Copy,
) {
    ends.fill(0);
    let lengths = &mut *ends;
    visit(runtime, source, move |index, cell| lengths[bucket(index, cell.get())] += 1).await;
    let mut start = 0;
    sequence.for_each(|bucket| start += std::mem::replace(&mut ends[bucket], start));
    visit(runtime, source, move |index, cell| {
        let value = cell.get();
        let end = &mut ends[bucket(index, value)];
        let place = *end;
        *end = place + 1;
        // A program that writes to the array while it is sorted gets no order, but no panic either.
        if let Some(cell) = target.get(place) {
            cell.set(value);
        }
    })
    .await;
}

async fn visit<T>(runtime: &Runtime, cells: &[Cell<T>], mut visitor: impl FnMut(usize, &Cell<T>)) {
    // Apart from the future, so that the visitor's state can live in registers.
    #[inline(never)]
    fn piece<T, V: FnMut(usize, &Cell<T>)>(cells: &[Cell<T>], first: usize, mut visitor: V) -> V {
        // The visitors are so short that the loop's own steps would be a third of the work.
        let (groups, rest) = cells.as_chunks::<4>();
        for (number, group) in groups.iter().enumerate() {
            group.iter().enumerate().for_each(|(index, cell)| visitor(first + 4 * number + index, cell));
        }
        (first + 4 * groups.len()..).zip(rest).for_each(|(index, cell)| visitor(index, cell));
        visitor
    }
    for (first, cells) in (0..).step_by(PIECE).zip(cells.chunks(PIECE)) {
        if first > 0 {
            runtime.pause().await;
        }
        visitor = piece(cells, first, visitor);
    }
}
