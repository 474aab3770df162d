//! First-fit allocation of ranges. It knows nothing of the memory behind them.

use std::collections::BTreeMap;
use std::ops::Range;

pub struct Allocator {
    /// Start to end. Neighbours are always merged.
    free: BTreeMap<usize, usize>,
}

impl Allocator {
    pub fn new(range: Range<usize>) -> Self {
        Allocator { free: BTreeMap::from([(range.start, range.end)]) }
    }

    /// `len` is above zero.
    pub fn allocate(&mut self, len: usize, alignment: usize) -> Option<Range<usize>> {
        let (hole, start) = self.free.iter().find_map(|(&first, &end)| {
            let start = first.next_multiple_of(alignment);
            (start.checked_add(len)? <= end).then_some((first..end, start))
        })?;
        self.free.remove(&hole.start);
        for rest in [hole.start..start, start + len..hole.end] {
            if !rest.is_empty() {
                self.free.insert(rest.start, rest.end);
            }
        }
        Some(start..start + len)
    }

    pub fn release(&mut self, range: Range<usize>) {
        let end = self.free.remove(&range.end).unwrap_or(range.end);
        let before = self.free.range(..range.start).next_back().filter(|&(_, &end)| end == range.start);
        self.free.insert(before.map_or(range.start, |(&start, _)| start), end);
    }

    pub fn holes(&self) -> impl Iterator<Item = usize> {
        self.free.iter().map(|(start, end)| end - start)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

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
                    prop_assert!(allocator.holes().all(|hole| hole < len + (1 << shift) - 1));
                }
                prop_assert_eq!(allocator.holes().sum::<usize>() + live.iter().map(Range::len).sum::<usize>(), 10_000);
            }
            live.into_iter().for_each(|range| allocator.release(range));
            prop_assert_eq!(allocator.holes().collect::<Vec<_>>(), [10_000]);
        }
    }
}
