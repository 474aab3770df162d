//! The classifier of a sample sort: it cuts the keys into ascending buckets, each small beside one worker's share.
//!
//! Evenly spread keys are classified by their top digit, in O(1). Others go through a tree of splitters in
//! O(log buckets), where a frequent key gets an equality bucket, which needs no sorting.

use std::hash::{BuildHasher, RandomState};

use super::order::Order;
use crate::element::Element;
use crate::span::{Span, Volatile};
use crate::{DType, Result, with_width};

const SAMPLES_PER_WORKER: usize = 256;
const MIN_SAMPLES: usize = 4096;
/// With fewer samples between two splitters, a bucket's length would depend too much on chance.
const SAMPLES_PER_LEAF: usize = 8;
/// With this many ranges of keys for each worker, no bucket is more than about a fifth of a share.
const RANGES_PER_WORKER: usize = 16;
/// Buckets of this length fit the cache, where they are sorted fastest.
const BUCKET_KEYS: u64 = 32 << 10;
/// Partitioning into more ranges than this at once would itself miss the cache.
const MAX_RANGES: u64 = 2048;
/// The top digit is not used if one of its values has more than this many times the mean number of samples.
const MAX_SKEW: usize = 8;
/// Up to this many samples with one value of the digit are put down to chance, and not to skew.
const CHANCE: usize = 32;
/// Nor is the top digit used if one of its values has more than a worker's share divided by this.
const PARTS_OF_A_SHARE: usize = 5;

/// One worker's sample of keys, in proportion to its part of all `total` elements. It is stratified: one key comes from
/// a random place in each of some equal stretches, so that no pattern in the keys can skew it.
pub fn sample(dtype: DType, elements: Span<'_>, total: u64, workers: usize) -> Result<Vec<u64>> {
    let (order, random) = (Order::new(dtype), RandomState::new());
    with_width!(dtype.width(), T => {
        let elements = elements.elements::<T>()?;
        let (len, wanted) = (elements.len(), MIN_SAMPLES.max(SAMPLES_PER_WORKER * workers));
        let count = (wanted * len).div_ceil(total as usize);
        let pick = |stretch: usize| (stretch * len + random.hash_one(stretch) as usize % len) / count;
        Ok((0..count).map(|stretch| order.key(elements[pick(stretch)].get()).to_word()).collect())
    })
}

/// One way to find an element's bucket. A loop is compiled once for each.
pub trait Rule: Copy {
    fn count(self) -> usize;
    /// Calls `visitor` with each element's bucket and value.
    fn each<T: Element>(self, elements: &[Volatile<T>], key: impl Fn(T) -> T, visitor: impl FnMut(usize, T));
}

pub enum Classifier {
    Digit(TopDigit),
    Tree(SplitterTree),
}

impl Classifier {
    /// For `total` keys in all. `samples` has every worker's sample, and is not empty.
    pub fn new(samples: Vec<u64>, total: u64, workers: usize) -> Classifier {
        let ranges = (total.div_ceil(BUCKET_KEYS).min(MAX_RANGES) as usize).max(RANGES_PER_WORKER * workers);
        Classifier::with_ranges(samples, ranges.next_power_of_two(), workers)
    }

    /// Each range of keys may need a second bucket, for its last key. `ranges` is a power of two.
    fn with_ranges(mut samples: Vec<u64>, ranges: usize, workers: usize) -> Classifier {
        samples.sort_unstable();
        let digit = TopDigit::spanning(samples[0], samples[samples.len() - 1], ranges);
        let heaviest = samples.chunk_by(|&a, &b| digit.of(a) == digit.of(b)).map(<[u64]>::len).max();
        let limit = (MAX_SKEW * samples.len() / ranges).max(CHANCE).min(samples.len() / workers / PARTS_OF_A_SHARE);
        if heaviest <= Some(limit) {
            Classifier::Digit(digit)
        } else {
            Classifier::Tree(SplitterTree::new(&samples, ranges))
        }
    }

    pub fn count(&self) -> usize {
        match self {
            Classifier::Digit(digit) => digit.count(),
            Classifier::Tree(tree) => tree.count(),
        }
    }

    /// The buckets that one worker sorts: those whose middles fall in its equal share of the keys that need sorting.
    pub fn share(&self, lengths: &[u64], worker: usize, workers: usize) -> impl Iterator<Item = usize> {
        let work =
            lengths.iter().enumerate().filter(|&(bucket, &length)| length > 0 && !self.is_equality_bucket(bucket));
        let (each, mut done) = (work.clone().map(|(_, length)| length).sum::<u64>().div_ceil(workers as u64), 0);
        work.filter_map(move |(bucket, length)| {
            let middle = done + length / 2;
            done += length;
            (middle / each == worker as u64).then_some(bucket)
        })
    }

    fn is_equality_bucket(&self, bucket: usize) -> bool {
        matches!(self, Classifier::Tree(_)) && bucket % 2 == 1
    }
}

/// A digit that spans the sampled keys. Those outside them get the first or the last value.
#[derive(Clone, Copy)]
pub struct TopDigit {
    shift: u32,
    /// The least key of the first value.
    base: u64,
    values: usize,
}

impl TopDigit {
    pub fn spanning(least: u64, most: u64, max_values: usize) -> TopDigit {
        let values = |shift: u32| ((most >> shift) - (least >> shift)).saturating_add(1) as usize;
        let shift = (0..63).find(|&shift| values(shift) <= max_values).unwrap_or(63);
        TopDigit { shift, base: least >> shift << shift, values: values(shift) }
    }

    #[inline(always)]
    fn of(self, key: u64) -> usize {
        #[cold]
        fn rarely() {}
        // A key below the base wraps round, to beyond the last value.
        match (key.wrapping_sub(self.base) >> self.shift) as usize {
            digit if digit < self.values => digit,
            _ => {
                rarely();
                if key < self.base { 0 } else { self.values - 1 }
            }
        }
    }
}

impl Rule for TopDigit {
    fn count(self) -> usize {
        self.values
    }

    #[inline(always)]
    fn each<T: Element>(self, elements: &[Volatile<T>], key: impl Fn(T) -> T, mut visitor: impl FnMut(usize, T)) {
        let (rest, groups) = elements.as_rchunks::<4>();
        for value in rest.iter().map(Volatile::get) {
            visitor(self.of(key(value).to_word()), value);
        }
        for group in groups {
            for value in group.iter().map(Volatile::get) {
                visitor(self.of(key(value).to_word()), value);
            }
        }
    }
}

/// A branch-free search tree of splitters. Each has an odd equality bucket, and the even buckets take the keys between.
pub struct SplitterTree {
    /// Node `n` has the children `2n` and `2n + 1`, from 1. The second half is the leaves: the keys in order.
    nodes: Vec<u64>,
}

impl SplitterTree {
    fn new(samples: &[u64], max_leaves: usize) -> SplitterTree {
        let wanted = max_leaves.min(samples.len().div_ceil(SAMPLES_PER_LEAF).next_power_of_two());
        let mut keys: Vec<u64> = (1..wanted).map(|leaf| samples[leaf * samples.len() / wanted]).collect();
        keys.dedup();
        let leaves = (keys.len() + 1).next_power_of_two();
        keys.resize(leaves, u64::MAX);
        let mut nodes = vec![0; leaves];
        for (node, key) in nodes.iter_mut().enumerate().skip(1) {
            // A node's splitter is the last leaf under its left child.
            *key = keys[((2 * node + 1) << (leaves.ilog2() - node.ilog2() - 1)) - leaves - 1];
        }
        nodes.extend(keys);
        SplitterTree { nodes }
    }

    #[inline(always)]
    fn of<const N: usize>(&self, keys: [u64; N]) -> [usize; N] {
        let nodes = &self.nodes[..];
        let (leaves, mut found) = (nodes.len() / 2, [1; N]);
        for _ in 0..leaves.trailing_zeros() {
            for (node, key) in found.iter_mut().zip(keys) {
                *node = 2 * *node + usize::from(nodes[*node] < key);
            }
        }
        for (node, key) in found.iter_mut().zip(keys) {
            *node = 2 * (*node - leaves) + usize::from(nodes[*node] == key);
        }
        found
    }
}

impl Rule for &SplitterTree {
    fn count(self) -> usize {
        self.nodes.len()
    }

    /// Four searches are interleaved, since each step of one depends on the step before.
    #[inline(always)]
    fn each<T: Element>(self, elements: &[Volatile<T>], key: impl Fn(T) -> T, mut visitor: impl FnMut(usize, T)) {
        let (groups, rest) = elements.as_chunks::<4>();
        for group in groups {
            let values = group.each_ref().map(Volatile::get);
            for (bucket, value) in self.of(values.map(|value| key(value).to_word())).into_iter().zip(values) {
                visitor(bucket, value);
            }
        }
        for value in rest.iter().map(Volatile::get) {
            visitor(self.of([key(value).to_word()])[0], value);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn keys() -> impl Strategy<Value = Vec<u64>> {
        let even = (0..64u32).prop_flat_map(|shift| prop::collection::vec(0..=u64::MAX >> shift, 1..600));
        let ends = prop_oneof![0..4u64, any::<u64>(), u64::MAX - 1..];
        prop_oneof![even, prop::collection::vec(ends, 1..600)]
    }

    #[test]
    fn workers_get_even_shares_whatever_the_keys() {
        const LEN: u32 = 60_001;
        let mixed = |index: u32| index.wrapping_mul(0x9e37_79b9).rotate_left(15).wrapping_mul(0x85eb_ca6b);
        let skewed = |index: u32| if mixed(index) % 10 == 0 { mixed(index + 1) } else { mixed(index + 1) % 12 };
        let shapes: [&dyn Fn(u32) -> u32; 6] =
            [&mixed, &|i| mixed(mixed(i) % 1009), &|_| 5, &|i| skewed(i / 60), &|i| i / 60, &|i| {
                (i / 60).wrapping_neg()
            }];
        for (shape, key) in shapes.into_iter().enumerate() {
            let mut keys: Vec<u32> = (0..LEN).map(key).collect();
            for workers in [2, 3, 5] {
                let samples = sample(DType::U32, Span::of(&mut keys), LEN.into(), workers).unwrap();
                let classifier = Classifier::new(samples, LEN.into(), workers);
                let (mut lengths, elements) =
                    (vec![0; classifier.count()], Span::of(&mut keys).elements::<u32>().unwrap());
                match &classifier {
                    Classifier::Digit(digit) => digit.each(elements, |key| key, |bucket, _| lengths[bucket] += 1),
                    Classifier::Tree(tree) => tree.each(elements, |key| key, |bucket, _| lengths[bucket] += 1),
                }
                for worker in 0..workers {
                    let share: u64 = classifier.share(&lengths, worker, workers).map(|bucket| lengths[bucket]).sum();
                    assert!(4 * share * (workers as u64) < 5 * u64::from(LEN), "shape {shape}: {share} of {workers}");
                }
            }
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn buckets_ascend_and_an_equality_bucket_has_one_key(samples in keys(), others in keys(), bits in 1..8u32) {
            let buckets = Classifier::with_ranges(samples.clone(), 1 << bits, 2);
            let of = |key: u64| match &buckets {
                Classifier::Digit(digit) => digit.of(key),
                Classifier::Tree(tree) => tree.of([key])[0],
            };
            let mut keys = [samples, others].concat();
            keys.sort_unstable();
            for pair in keys.windows(2) {
                let (a, b) = (of(pair[0]), of(pair[1]));
                prop_assert!(a <= b && b < buckets.count() && buckets.count() <= 2 << bits);
                prop_assert!(a < b || pair[0] == pair[1] || !buckets.is_equality_bucket(a));
            }
        }
    }
}
