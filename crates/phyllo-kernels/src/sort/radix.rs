//! Most-significant-digit radix sort, for keys that fit the cache. It takes O(n) for evenly spread keys.
//!
//! A store to a random place costs as much as many vector instructions, so there is only one counting sort, by a digit
//! with about one value for each key. A few rounds of odd-even transposition then order the short runs that share a
//! value, and the rare longer runs are sorted in the same way, by their next digit.

use std::ops::Range;

use crate::element::Element;
use crate::multiversion::multiversion;
use crate::prefetch::prefetch;

/// Counters of 2 bytes leave more of the first-level cache to the keys.
pub const MAX_KEYS: usize = u16::MAX as usize;
type Counters = [u16; MAX_KEYS + 1];
/// Up to this many keys, a comparison sort is faster.
const FEW: usize = 40;
/// A group's places are all found before any key moves, so that no load waits behind a store.
const GROUP: usize = 4;
/// Twice this, and one more, is the longest run that `transpose` is sure to sort.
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

/// The least key and the greatest, among `keys` and the two of `ends`.
#[inline(always)]
pub fn extremes<T: Element + Ord>(ends: [T; 2], keys: impl Iterator<Item = T>) -> [T; 2] {
    let (least, most) = keys.fold(ends.into(), |(least, most): (T, T), key| (least.min(key), most.max(key)));
    [least, most]
}

/// The buffers of a radix sort. They are words, so that they serve every width of key.
#[derive(Default)]
pub struct Radix {
    /// Four to a word.
    counters: Vec<u64>,
    spare: Vec<u64>,
    unsorted: Vec<Range<usize>>,
}

/// The start of a buffer as `len` keys. The buffer grows if it must.
pub fn as_keys<T: Element>(words: &mut Vec<u64>, len: usize) -> &mut [T] {
    words.resize(words.len().max((len * size_of::<T>()).div_ceil(8)), 0);
    &mut bytemuck::cast_slice_mut(words)[..len]
}

impl Radix {
    /// Takes up to `MAX_KEYS`. Meanwhile it prefetches as many from `upcoming`, which the caller will sort next.
    pub fn sort<T: Element + Ord>(&mut self, keys: &mut [T], upcoming: *const T) {
        self.unsorted.push(0..keys.len());
        while let Some(run) = self.unsorted.pop() {
            let (start, keys) = (run.start, &mut keys[run]);
            if keys.len() <= FEW {
                keys.sort_unstable();
            } else if let Some(digit) = self.nearly_sort(keys, upcoming) {
                let unsorted = &mut self.unsorted;
                multiversion!(find_unsorted(keys, digit, |run| unsorted.push(start + run.start..start + run.end)));
            }
        }
    }

    /// Returns the digit, unless the keys are sure to be sorted.
    fn nearly_sort<T: Element + Ord>(&mut self, keys: &mut [T], upcoming: *const T) -> Option<Digit> {
        let unsorted = &*keys;
        let [least, most] = multiversion!(extremes([unsorted[0]; 2], unsorted.iter().copied())).map(T::to_word);
        let max_values = (keys.len() * 5 / 4).min(MAX_KEYS) as u64;
        let shift = (0..u64::BITS).find(|shift| (most - least) >> shift < max_values).filter(|_| least < most)?;
        let (digit, words) = (Digit { least, shift }, ((most - least) >> shift) as usize / 4 + 1);
        if self.counters.is_empty() {
            self.counters = vec![0; size_of::<Counters>() / 8];
        }
        let (counters, spare) = (&mut self.counters[..], as_keys(&mut self.spare, keys.len()));
        counters[..words].fill(0);
        count(keys, as_counters(counters), digit, upcoming);
        counts_to_starts(&mut counters[..words]);
        scatter(keys, spare, as_counters(counters), digit);
        transpose(spare, keys);
        (shift > 0).then_some(digit)
    }
}

fn as_counters(words: &mut [u64]) -> &mut Counters {
    bytemuck::cast_slice_mut(words).try_into().expect("there is a counter for every digit")
}

fn count<T: Element>(keys: &[T], counters: &mut Counters, digit: Digit, upcoming: *const T) {
    multiversion!({
        let mut note = |key: T| counters[digit.of(key)] = counters[digit.of(key)].wrapping_add(1);
        let (rest, groups) = keys.as_rchunks::<{ 2 * GROUP }>();
        rest.iter().copied().for_each(&mut note);
        for (number, &group) in groups.iter().enumerate() {
            prefetch::<false>(upcoming.wrapping_add(number * 2 * GROUP));
            for key in group {
                note(key);
            }
        }
    })
}

/// Turns counts into starts. One multiplication gives the running sums of the four in a word.
fn counts_to_starts(words: &mut [u64]) {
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
fn scatter<T: Element>(keys: &[T], target: &mut [T], next: &mut Counters, digit: Digit) {
    multiversion!({
        let mut take = |key: T| {
            let next = &mut next[digit.of(key)];
            usize::from(std::mem::replace(next, next.wrapping_add(1)))
        };
        let (rest, groups) = keys.as_rchunks::<GROUP>();
        for &key in rest {
            target[take(key)] = key;
        }
        for &keys in groups {
            let mut places = [0; GROUP];
            for (place, key) in places.iter_mut().zip(keys) {
                *place = take(key);
            }
            for (place, key) in places.into_iter().zip(keys) {
                target[place] = key;
            }
        }
    })
}

/// Copies keys through some rounds of an odd-even transposition sort. With the even and the odd places kept apart, a
/// round compares whole vectors.
fn transpose<T: Element + Ord>(source: &[T], target: &mut [T]) {
    #[inline(always)]
    fn round<T: Copy + Ord>(lower: &mut [T], upper: &mut [T]) {
        for (a, b) in lower.iter_mut().zip(upper) {
            (*a, *b) = ((*a).min(*b), (*a).max(*b));
        }
    }
    #[repr(align(64))]
    struct Places<T>([T; PAIRS_AT_ONCE]);
    let ((pairs, last), (sorted, sorted_last)) = (source.as_chunks::<2>(), target.as_chunks_mut::<2>());
    sorted_last.copy_from_slice(last);
    multiversion!({
        let (mut even, mut odd) = (Places([T::zeroed(); PAIRS_AT_ONCE]), Places([T::zeroed(); PAIRS_AT_ONCE]));
        for (pairs, sorted) in pairs.chunks(PAIRS_AT_ONCE).zip(sorted.chunks_mut(PAIRS_AT_ONCE)) {
            let (even, odd) = (&mut even.0[..pairs.len()], &mut odd.0[..pairs.len()]);
            for (&[a, b], (even, odd)) in pairs.iter().zip(even.iter_mut().zip(odd.iter_mut())) {
                (*even, *odd) = (a.min(b), a.max(b));
            }
            for _ in 0..DOUBLE_ROUNDS {
                round(odd, &mut even[1..]);
                round(even, odd);
            }
            for (pair, (&even, &odd)) in sorted.iter_mut().zip(even.iter().zip(odd.iter())) {
                *pair = [even, odd];
            }
        }
    })
}

/// Reports each run of keys that share a digit and are out of order.
#[inline(always)]
fn find_unsorted<T: Element + Ord>(keys: &[T], digit: Digit, mut report: impl FnMut(Range<usize>)) {
    const STRETCH: usize = 64;
    let mut at = 0;
    while at + 1 < keys.len() {
        let descends = |(a, b): (&T, &T)| a > b;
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
        let value = digit.of(after[0]);
        let tied = |key: &&T| digit.of(**key) == value;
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
            let mut sorted = keys.clone();
            Radix::default().sort(&mut sorted, std::ptr::null());
            keys.sort_unstable();
            prop_assert_eq!(sorted, keys);
        }
    }
}
