//! Sorting keys that fit the cache.
//!
//! A store to a random place costs as much as many vector instructions, so there is only one counting sort, by a
//! digit with about a value for each key. Exchanges between local peers then order the short runs that share a value,
//! and the rare longer runs are sorted afresh.

use std::cell::Cell;
use std::ops::Range;

use crate::containers::array::plain::prefetch;
use crate::containers::array::tuned::tuned;
use phyllo_kernels::element::Element;

/// Counters of 2 bytes leave more of the first-level cache to the keys.
pub const MOST_KEYS: usize = u16::MAX as usize;
type Counters = [u16; MOST_KEYS + 1];
/// Comparisons sort this many sooner.
const FEW: usize = 40;
/// A group's places are all found before any key moves, so that no load waits behind a store.
const GROUP: usize = 4;
/// Twice this, and one more, is the longest run that the exchanges are sure to sort.
const DOUBLE_ROUNDS: usize = 3;
const PAIRS_AT_ONCE: usize = 512;

#[derive(Clone, Copy)]
struct Digit {
    least: u64,
    shift: u32,
}

impl Digit {
    #[inline(always)]
    fn of<T: Element>(self, key: T) -> usize {
        usize::from((key.to_word().wrapping_sub(self.least) >> self.shift) as u16)
    }
}

/// The least key and the greatest, counting in the two of `ends`.
#[inline(always)]
pub fn widen<T: Element + Ord>(ends: [T; 2], keys: impl Iterator<Item = T>) -> [T; 2] {
    let (least, most) = keys.fold(ends.into(), |(least, most): (T, T), key| (least.min(key), most.max(key)));
    [least, most]
}

#[derive(Default)]
pub struct Radix<T> {
    /// Four to a word.
    counters: Vec<u64>,
    spare: Vec<T>,
    unsorted: Vec<Range<usize>>,
}

impl<T: Element + Ord> Radix<T> {
    /// Takes up to `MOST_KEYS`. A program that writes to them meanwhile gets no order, but no panic either.
    pub fn sort(&mut self, keys: &[Cell<T>]) {
        self.unsorted.push(0..keys.len());
        self.spare.resize(self.spare.len().max(keys.len()), T::zeroed());
        while let Some(run) = self.unsorted.pop() {
            let (start, keys) = (run.start, &keys[run]);
            if keys.len() <= FEW {
                let copy = &mut self.spare[..keys.len()];
                copy.iter_mut().zip(keys).for_each(|(key, cell)| *key = cell.get());
                copy.sort_unstable();
                copy.iter().zip(keys).for_each(|(&key, cell)| cell.set(key));
            } else if let Some(digit) = self.nearly_sort(keys) {
                let unsorted = &mut self.unsorted;
                tuned!(find_unsorted(keys, digit, |run| unsorted.push(start + run.start..start + run.end)));
            }
        }
    }

    /// Returns the digit, unless the keys are sure to be sorted.
    fn nearly_sort(&mut self, keys: &[Cell<T>]) -> Option<Digit> {
        let [least, most] = tuned!(widen([keys[0].get(); 2], keys.iter().map(Cell::get))).map(T::to_word);
        let most_values = (keys.len() * 5 / 4).min(MOST_KEYS) as u64;
        let shift = (0..u64::BITS).find(|shift| (most - least) >> shift < most_values).filter(|_| least < most)?;
        let (digit, words) = (Digit { least, shift }, ((most - least) >> shift) as usize / 4 + 1);
        if self.counters.is_empty() {
            self.counters = vec![0; size_of::<Counters>() / 8];
        }
        let (counters, spare) = (&mut self.counters[..], &mut self.spare[..keys.len()]);
        counters[..words].fill(0);
        count(keys, as_counters(counters), digit);
        lay_out(&mut counters[..words]);
        scatter(keys, spare, as_counters(counters), digit);
        exchange(spare, keys);
        (shift > 0).then_some(digit)
    }
}

fn as_counters(words: &mut [u64]) -> &mut Counters {
    bytemuck::cast_slice_mut(words).try_into().expect("there is a counter for every digit")
}

fn count<T: Element>(keys: &[Cell<T>], counters: &mut Counters, digit: Digit) {
    tuned!({
        let mut note = |key: T| counters[digit.of(key)] = counters[digit.of(key)].wrapping_add(1);
        let (rest, groups) = keys.as_rchunks::<{ 2 * GROUP }>();
        rest.iter().map(Cell::get).for_each(&mut note);
        for group in groups {
            // The keys that follow these are mostly the next to be sorted.
            prefetch::<false>(group.as_ptr().wrapping_add(keys.len()));
            for key in group.each_ref().map(Cell::get) {
                note(key);
            }
        }
    })
}

/// Turns counts into starts. One multiplication gives the running sums of the four in a word.
fn lay_out(words: &mut [u64]) {
    const EACH: u64 = 0x0001_0001_0001_0001;
    const { assert!(cfg!(target_endian = "little")) };
    let mut before = 0u64;
    for word in words {
        let sums = word.wrapping_mul(EACH);
        *word = (sums << 16).wrapping_add(before);
        before = before.wrapping_add((sums >> 48) * EACH);
    }
}

/// Moves each key to the `next` place for its digit.
fn scatter<T: Element>(keys: &[Cell<T>], target: &mut [T], next: &mut Counters, digit: Digit) -> Option<()> {
    tuned!({
        let mut take = |key: T| {
            let next = &mut next[digit.of(key)];
            usize::from(std::mem::replace(next, next.wrapping_add(1)))
        };
        let (rest, groups) = keys.as_rchunks::<GROUP>();
        for key in rest.iter().map(Cell::get) {
            *target.get_mut(take(key))? = key;
        }
        for group in groups {
            let (keys, mut places) = (group.each_ref().map(Cell::get), [0; GROUP]);
            for (place, key) in places.iter_mut().zip(keys) {
                *place = take(key);
            }
            for (place, key) in places.into_iter().zip(keys) {
                *target.get_mut(place)? = key;
            }
        }
        Some(())
    })
}

/// Copies keys through some rounds of an odd-even transposition sort. With the even and the odd places kept apart, a
/// round compares whole vectors.
fn exchange<T: Element + Ord>(source: &[T], target: &[Cell<T>]) {
    #[inline(always)]
    fn round<T: Copy + Ord>(lower: &mut [T], upper: &mut [T]) {
        for (a, b) in lower.iter_mut().zip(upper) {
            (*a, *b) = ((*a).min(*b), (*a).max(*b));
        }
    }
    #[repr(align(64))]
    struct Places<T>([T; PAIRS_AT_ONCE]);
    let ((pairs, last), (cells, last_cell)) = (source.as_chunks::<2>(), target.as_chunks::<2>());
    last.iter().zip(last_cell).for_each(|(&key, cell)| cell.set(key));
    tuned!({
        let (mut even, mut odd) = (Places([T::zeroed(); PAIRS_AT_ONCE]), Places([T::zeroed(); PAIRS_AT_ONCE]));
        for (pairs, cells) in pairs.chunks(PAIRS_AT_ONCE).zip(cells.chunks(PAIRS_AT_ONCE)) {
            let (even, odd) = (&mut even.0[..pairs.len()], &mut odd.0[..pairs.len()]);
            for (&[a, b], (even, odd)) in pairs.iter().zip(even.iter_mut().zip(odd.iter_mut())) {
                (*even, *odd) = (a.min(b), a.max(b));
            }
            for _ in 0..DOUBLE_ROUNDS {
                round(odd, &mut even[1..]);
                round(even, odd);
            }
            for ([a, b], (&even, &odd)) in cells.iter().zip(even.iter().zip(odd.iter())) {
                a.set(even);
                b.set(odd);
            }
        }
    })
}

/// Reports each run of keys that share a digit and are out of order.
#[inline(always)]
fn find_unsorted<T: Element + Ord>(keys: &[Cell<T>], digit: Digit, mut report: impl FnMut(Range<usize>)) {
    const STRETCH: usize = 64;
    let mut at = 0;
    while at + 1 < keys.len() {
        let descends = |(a, b): (&Cell<T>, &Cell<T>)| a.get() > b.get();
        // With no early exit, this vectorises.
        let sorted = keys[at..].first_chunk::<{ STRETCH + 1 }>().is_some_and(|stretch| {
            stretch.iter().zip(&stretch[1..]).fold(0u32, |descents, pair| descents + u32::from(descends(pair))) == 0
        });
        if sorted {
            at += STRETCH;
            continue;
        }
        let Some(found) = keys[at..].iter().zip(&keys[at + 1..]).position(descends) else { return };
        let (before, after) = keys.split_at(at + found + 1);
        let value = digit.of(after[0].get());
        let tied = |cell: &&Cell<T>| digit.of(cell.get()) == value;
        at = before.len() + after.iter().take_while(tied).count();
        report(before.len() - before.iter().rev().take_while(tied).count()..at);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 64, ..crate::seeded_cases() })]

        #[test]
        fn it_agrees_with_a_comparison_sort(
            words in prop::collection::vec(any::<u64>(), 0..2500),
            mask in prop_oneof![any::<u64>(), Just(1 << 63), Just(0x8000_0100_0002_00ff), 0..1u64 << 20],
        ) {
            let mut keys: Vec<u64> = words.iter().map(|word| word & mask).collect();
            let cells: Vec<_> = keys.iter().copied().map(Cell::new).collect();
            Radix::default().sort(&cells);
            keys.sort_unstable();
            prop_assert_eq!(cells.iter().map(Cell::get).collect::<Vec<_>>(), keys);
        }
    }
}
