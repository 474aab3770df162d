//! A binary tree over a team's members, which every algorithm climbs.
//!
//! A node is a range of places. An island is a largest node whose members map each other's memory.

use std::cell::OnceCell;
use std::ops::Range;

/// The node above `own`, which holds this PE.
#[derive(Clone, Debug)]
pub struct Level {
    pub own: Range<usize>,
    pub other: Range<usize>,
    /// The world PE on the other side that this one hears from.
    pub from: u32,
    /// Those who hear from this one: one, or at times none or two.
    pub to: Vec<u32>,
}

impl Level {
    #[inline]
    pub fn is_left(&self) -> bool {
        self.own.start < self.other.start
    }
}

/// At a level above the islands, the places of each node in the order in which they share the data out.
pub struct Owners {
    pub own: Vec<usize>,
    pub other: Vec<usize>,
    pub merged: Vec<usize>,
}

pub struct Tree {
    /// By place: the rank, the world PE, and a number that is equal where memory is mapped.
    pub ranks: Vec<usize>,
    pub pes: Vec<u32>,
    sites: Vec<u32>,
    grouped: bool,
    /// This PE's.
    pub place: usize,
    /// From the bottom up.
    pub levels: Vec<Level>,
    pub island: Range<usize>,
    island_levels: usize,
    owners: OnceCell<Vec<Owners>>,
}

impl Tree {
    /// Its shape depends on the team's size alone, so rounding does too.
    pub fn by_rank(pes: &[u32], sites: &[u32], rank: usize) -> Tree {
        Tree::new((0..pes.len()).collect(), pes.to_vec(), sites.to_vec(), false, rank)
    }

    /// The same members, with one island for each host.
    pub fn grouped_by_host(&self) -> Tree {
        let mut ranks = self.ranks.clone();
        ranks.sort_by_key(|&rank| self.sites[rank]);
        let pick = |values: &[u32]| ranks.iter().map(|&rank| values[rank]).collect();
        let (pes, sites) = (pick(&self.pes), pick(&self.sites));
        let place = ranks.iter().position(|&rank| rank == self.place).expect("this PE is a member");
        Tree::new(ranks, pes, sites, true, place)
    }

    fn new(ranks: Vec<usize>, pes: Vec<u32>, sites: Vec<u32>, grouped: bool, place: usize) -> Tree {
        let mut node = 0..pes.len();
        let (levels, owners, island) = (Vec::new(), OnceCell::new(), node.clone());
        let mut tree = Tree { ranks, pes, sites, grouped, place, levels, island, island_levels: 0, owners };
        while node.len() > 1 {
            let (left, right) = tree.split(&node);
            let (own, other) = if left.contains(&place) { (left, right) } else { (right, left) };
            if tree.is_island(&node) {
                tree.island_levels += 1;
            } else {
                tree.island = own.clone();
            }
            let index = place - own.start;
            let from = tree.pes[other.start + index % other.len()];
            let to = other.clone().skip(index).step_by(own.len()).map(|place| tree.pes[place]).collect();
            node = own.clone();
            tree.levels.push(Level { own, other, from, to });
        }
        tree.levels.reverse();
        tree
    }

    fn is_island(&self, node: &Range<usize>) -> bool {
        self.sites[node.clone()].iter().all(|&site| site == self.sites[node.start])
    }

    fn split(&self, node: &Range<usize>) -> (Range<usize>, Range<usize>) {
        let borders = (node.start + 1..node.end).filter(|&place| self.sites[place - 1] != self.sites[place]);
        let border = self.grouped.then(|| borders.min_by_key(|&place| (2 * place).abs_diff(node.start + node.end)));
        let middle = border.flatten().unwrap_or(node.start + left_size(node.len()));
        (node.start..middle, middle..node.end)
    }

    /// Whether the whole team is one island.
    #[inline]
    pub fn is_one_island(&self) -> bool {
        self.island_levels == self.levels.len()
    }

    /// Whether any island, of any member, holds more than one.
    pub fn has_local_peers(&self) -> bool {
        self.sites.windows(2).any(|pair| pair[0] == pair[1])
    }

    pub fn island_levels(&self) -> &[Level] {
        &self.levels[..self.island_levels]
    }

    pub fn upper_levels(&self) -> impl DoubleEndedIterator<Item = (&Level, &Owners)> {
        let levels = &self.levels[self.island_levels..];
        let describe = |level: &Level| {
            let (own, other) = (self.owners_of(&level.own), self.owners_of(&level.other));
            let merged = if level.is_left() { interleave(&own, &other) } else { interleave(&other, &own) };
            Owners { own, other, merged }
        };
        levels.iter().zip(self.owners.get_or_init(|| levels.iter().map(describe).collect()))
    }

    pub fn place_of(&self, rank: usize) -> usize {
        self.ranks.iter().position(|&member| member == rank).expect("ranks are checked")
    }

    fn owners_of(&self, node: &Range<usize>) -> Vec<usize> {
        if self.is_island(node) {
            return node.clone().collect();
        }
        let (left, right) = self.split(node);
        interleave(&self.owners_of(&left), &self.owners_of(&right))
    }
}

/// About half, cut so that hosts stay whole if the PEs of each number a power of two.
pub fn left_size(size: usize) -> usize {
    let unit = 1 << size.trailing_zeros();
    if unit == size { size / 2 } else { (size / unit).div_ceil(2) * unit }
}

/// Merges by the middle of each one's share, so that a share moves as little as it can.
fn interleave(left: &[usize], right: &[usize]) -> Vec<usize> {
    let (mut lefts, mut rights) = (0, 0);
    let next = |_| {
        let from_left = (2 * lefts + 1) * right.len() <= (2 * rights + 1) * left.len();
        let (side, taken) = if from_left { (left, &mut lefts) } else { (right, &mut rights) };
        *taken += 1;
        side[*taken - 1]
    };
    (0..left.len() + right.len()).map(next).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn trees(sites: &[u32]) -> Vec<Tree> {
        let pes: Vec<u32> = (0..sites.len() as u32).collect();
        (0..sites.len()).map(|rank| Tree::by_rank(&pes, sites, rank)).collect()
    }

    #[test]
    fn a_header_takes_logarithmic_rounds_of_at_most_two_frames() {
        for size in 1..=130usize {
            let trees = trees(&vec![0; size]);
            for (pe, tree) in (0..).zip(&trees) {
                assert!(tree.levels.len() <= size.next_power_of_two().ilog2() as usize);
                for level in &tree.levels {
                    assert!(level.to.len() <= 2);
                    let sender = trees[level.from as usize].levels.iter().find(|theirs| theirs.own == level.other);
                    assert!(sender.unwrap().to.contains(&pe));
                }
            }
        }
    }

    #[test]
    fn hosts_of_a_power_of_two_are_islands_in_rank_order() {
        for (hosts, each) in [(3, 8), (7, 2), (5, 1), (4, 16)] {
            let sites: Vec<u32> = (0..hosts * each).map(|rank| rank / each).collect();
            assert!(trees(&sites).iter().all(|tree| tree.island.len() == each as usize));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn grouping_makes_each_host_an_island(sites in prop::collection::vec(0..5u32, 1..24)) {
            for (rank, tree) in trees(&sites).iter().map(Tree::grouped_by_host).enumerate() {
                let local_peers: Vec<usize> = (0..sites.len()).filter(|&other| sites[other] == sites[rank]).collect();
                prop_assert_eq!(&tree.ranks[tree.island.clone()], &local_peers[..]);
                if let Some((_, top)) = tree.upper_levels().next_back() {
                    let mut places = top.merged.clone();
                    places.sort_unstable();
                    prop_assert!(places.into_iter().eq(0..sites.len()));
                }
            }
        }
    }
}
