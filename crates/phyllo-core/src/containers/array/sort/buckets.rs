//! How a sample cuts the keys into ascending buckets, none of which is much work beside a PE's share.

use std::cell::Cell;

use phyllo_kernels::element::Element;

/// With fewer samples in a bucket, its length would be too much a matter of chance.
const SAMPLES_A_LEAF: usize = 8;
/// A digit serves unless one of its values has this many times its due of the samples...
const MOST_SKEW: usize = 8;
/// ...and more than chance would give it.
const CHANCE: usize = 32;
/// No value of a digit may have more than this part of a PE's share.
const PARTS_OF_A_SHARE: usize = 5;

/// Says which bucket an element belongs in.
pub trait Rule: Copy {
    fn count(self) -> usize;
    fn each<T: Element>(self, cells: &[Cell<T>], key: impl Fn(T) -> T, visitor: impl FnMut(usize, T));
}

pub enum Buckets {
    /// For keys that are spread evenly, and quicker.
    Digit(Digit),
    Tree(Tree),
}

impl Buckets {
    /// At most `2 * ranges` buckets, where `ranges` is a power of two. `samples` is not empty.
    pub fn new(mut samples: Vec<u64>, ranges: usize, shares: usize) -> Buckets {
        samples.sort_unstable();
        let digit = Digit::spanning(samples[0], samples[samples.len() - 1], ranges);
        let heaviest = samples.chunk_by(|&a, &b| digit.of(a) == digit.of(b)).map(<[u64]>::len).max();
        let bearable = (MOST_SKEW * samples.len() / ranges).max(CHANCE).min(samples.len() / shares / PARTS_OF_A_SHARE);
        if heaviest <= Some(bearable) { Buckets::Digit(digit) } else { Buckets::Tree(Tree::new(&samples, ranges)) }
    }

    pub fn count(&self) -> usize {
        match self {
            Buckets::Digit(digit) => digit.count(),
            Buckets::Tree(tree) => tree.count(),
        }
    }

    /// Of the buckets' `lengths`, those whose middles fall in one PE's share of the work, and 0 for the others.
    pub fn share(&self, lengths: &[u64], share: usize, shares: usize) -> impl Iterator<Item = u64> {
        let work = lengths.iter().enumerate().map(|(bucket, &length)| if self.is_settled(bucket) { 0 } else { length });
        let each = work.clone().sum::<u64>().div_ceil(shares as u64).max(1);
        work.scan(0, move |done, length| {
            let middle = std::mem::replace(done, *done + length) + length / 2;
            Some(if middle / each == share as u64 { length } else { 0 })
        })
    }

    /// Whether all of a bucket's keys are known to be equal, so that it needs no sorting.
    fn is_settled(&self, bucket: usize) -> bool {
        matches!(self, Buckets::Tree(_)) && bucket % 2 == 1
    }
}

/// A digit that spans the sampled keys. Those outside them get the first or the last value.
#[derive(Clone, Copy)]
pub struct Digit {
    shift: u32,
    /// The least key of the first value.
    base: u64,
    values: usize,
}

impl Digit {
    pub fn spanning(least: u64, most: u64, most_values: usize) -> Digit {
        let values = |shift: u32| ((most >> shift) - (least >> shift)).saturating_add(1) as usize;
        let shift = (0..63).find(|&shift| values(shift) <= most_values).unwrap_or(63);
        Digit { shift, base: least >> shift << shift, values: values(shift) }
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

impl Rule for Digit {
    fn count(self) -> usize {
        self.values
    }

    #[inline(always)]
    fn each<T: Element>(self, cells: &[Cell<T>], key: impl Fn(T) -> T, mut visitor: impl FnMut(usize, T)) {
        let (rest, groups) = cells.as_rchunks::<4>();
        for value in rest.iter().map(Cell::get) {
            visitor(self.of(key(value).to_word()), value);
        }
        for group in groups {
            for value in group.iter().map(Cell::get) {
                visitor(self.of(key(value).to_word()), value);
            }
        }
    }
}

/// A search tree of sampled keys. Each has an odd bucket to itself, and the even ones take the keys between.
pub struct Tree {
    /// Node `n` has the children `2n` and `2n + 1`, from 1. The second half is the leaves: the keys in order.
    nodes: Vec<u64>,
}

impl Tree {
    fn new(samples: &[u64], most_leaves: usize) -> Tree {
        let wanted = most_leaves.min(samples.len().div_ceil(SAMPLES_A_LEAF).next_power_of_two());
        let mut keys: Vec<u64> = (1..wanted).map(|leaf| samples[leaf * samples.len() / wanted]).collect();
        keys.dedup();
        let leaves = (keys.len() + 1).next_power_of_two();
        keys.resize(leaves, u64::MAX);
        let mut nodes = vec![0; leaves];
        for (node, key) in nodes.iter_mut().enumerate().skip(1) {
            // The last leaf under its left child.
            *key = keys[((2 * node + 1) << (leaves.ilog2() - node.ilog2() - 1)) - leaves - 1];
        }
        nodes.extend(keys);
        Tree { nodes }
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

impl Rule for &Tree {
    fn count(self) -> usize {
        self.nodes.len()
    }

    /// Several searches go side by side, as each step of one waits for the last.
    #[inline(always)]
    fn each<T: Element>(self, cells: &[Cell<T>], key: impl Fn(T) -> T, mut visitor: impl FnMut(usize, T)) {
        let (groups, rest) = cells.as_chunks::<4>();
        for group in groups {
            let values = group.each_ref().map(Cell::get);
            for (bucket, value) in self.of(values.map(|value| key(value).to_word())).into_iter().zip(values) {
                visitor(bucket, value);
            }
        }
        for value in rest.iter().map(Cell::get) {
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

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn buckets_ascend_and_a_settled_one_has_one_key(samples in keys(), others in keys(), bits in 1..8u32) {
            let buckets = Buckets::new(samples.clone(), 1 << bits, 2);
            let of = |key: u64| match &buckets {
                Buckets::Digit(digit) => digit.of(key),
                Buckets::Tree(tree) => tree.of([key])[0],
            };
            let mut keys = [samples, others].concat();
            keys.sort_unstable();
            for pair in keys.windows(2) {
                let (a, b) = (of(pair[0]), of(pair[1]));
                prop_assert!(a <= b && b < buckets.count() && buckets.count() <= 2 << bits);
                prop_assert!(a < b || pair[0] == pair[1] || !buckets.is_settled(a));
            }
        }
    }
}
