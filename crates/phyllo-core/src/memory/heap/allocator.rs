//! Best-fit allocation of ranges, in logarithmic time. It knows nothing of the memory behind them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

#[derive(Default)]
pub struct Allocator {
    /// Each hole's start and end. Adjacent holes are always merged.
    by_start: BTreeMap<usize, usize>,
    /// The same holes, as length and start.
    by_length: BTreeSet<(usize, usize)>,
}

impl Allocator {
    pub fn new(range: Range<usize>) -> Self {
        let mut allocator = Allocator::default();
        allocator.add_hole(range);
        allocator
    }

    /// `len` is above zero.
    pub fn allocate(&mut self, len: usize, alignment: usize) -> Option<Range<usize>> {
        let hole =
            self.candidates(len, alignment).find(|hole| hole.start.next_multiple_of(alignment) + len <= hole.end)?;
        let start = hole.start.next_multiple_of(alignment);
        self.take_hole(hole.start);
        self.add_hole(hole.start..start);
        self.add_hole(start + len..hole.end);
        Some(start..start + len)
    }

    pub fn release(&mut self, range: Range<usize>) {
        let end = self.take_hole(range.end).unwrap_or(range.end);
        let before = self.by_start.range(..range.start).next_back().filter(|&(_, &end)| end == range.start);
        let start = before.map_or(range.start, |(&start, _)| start);
        self.take_hole(start);
        self.add_hole(start..end);
    }

    /// The length of each hole.
    pub fn holes(&self) -> impl Iterator<Item = usize> {
        self.by_length.iter().map(|&(len, _)| len)
    }

    /// The holes to try: the tightest, then one long enough for any alignment, and only then all the rest.
    fn candidates(&self, len: usize, alignment: usize) -> impl Iterator<Item = Range<usize>> {
        let at_least = |len: usize| self.by_length.range((len, 0)..).map(|&(len, start)| start..start + len);
        at_least(len).take(1).chain(at_least(len.saturating_add(alignment - 1)).take(1)).chain(at_least(len))
    }

    fn add_hole(&mut self, hole: Range<usize>) {
        if !hole.is_empty() {
            self.by_start.insert(hole.start, hole.end);
            self.by_length.insert((hole.len(), hole.start));
        }
    }

    /// Returns the end of the hole that started there, if one did.
    fn take_hole(&mut self, start: usize) -> Option<usize> {
        self.by_start.remove(&start).inspect(|end| _ = self.by_length.remove(&(end - start, start)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn holes_that_are_too_small_or_misaligned_are_not_searched() {
        let mut allocator = Allocator::new(0..1 << 20);
        allocator.allocate(1 << 19, 1);
        (0..1000).for_each(|index| allocator.release(64 * index + 1..64 * index + 17));
        for (len, alignment, searched) in [(17, 1, 0), (16, 16, 1)] {
            assert_eq!(allocator.candidates(len, alignment).position(|hole| hole.start == 1 << 19), Some(searched));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn ranges_are_aligned_disjoint_and_merge_again(steps in prop::collection::vec((1..400usize, 0..6u32, any::<bool>()), 0..120)) {
            let mut allocator = Allocator::new(7..10_007);
            let mut live: Vec<Range<usize>> = Vec::new();
            for (len, shift, release) in steps {
                if release && !live.is_empty() {
                    allocator.release(live.swap_remove(len % live.len()));
                } else if let Some(range) = allocator.allocate(len, 1 << shift) {
                    prop_assert!(range.len() == len && range.start % (1 << shift) == 0);
                    prop_assert!(range.start >= 7 && range.end <= 10_007);
                    prop_assert!(live.iter().all(|other| other.end <= range.start || range.end <= other.start));
                    live.push(range);
                } else {
                    prop_assert!(allocator.by_start.iter().all(|(start, &end)| start.next_multiple_of(1 << shift) + len > end));
                }
                prop_assert_eq!(allocator.holes().sum::<usize>() + live.iter().map(Range::len).sum::<usize>(), 10_000);
            }
            live.into_iter().for_each(|range| allocator.release(range));
            prop_assert_eq!(allocator.holes().collect::<Vec<_>>(), [10_000]);
        }
    }
}
