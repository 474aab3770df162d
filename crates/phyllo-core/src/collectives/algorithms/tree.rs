//! The binary tree over a team's members, along which the algorithms exchange and combine.
//!
//! The leaves are numbered by *place*, and a node is a range of places. A *host group* is a largest node whose members
//! all map each other's memory.

use std::cell::OnceCell;
use std::ops::Range;

use phyllo_kernels::reduce::Side;

/// A node above this member: the child that holds this member, and the other child.
#[derive(Clone, Debug)]
pub struct Level {
    pub own: Range<usize>,
    pub other: Range<usize>,
    /// The world PE in the other child from which this member receives.
    pub from: u32,
    /// The world PEs there that receive from this member: one, or where the children differ in size, none or two.
    pub to: Vec<u32>,
}

impl Level {
    #[inline]
    pub fn side(&self) -> Side {
        if self.own.start < self.other.start { Side::Left } else { Side::Right }
    }
}

/// For a level above the host groups: the places of each child and of the node, in the order of their shares of data.
pub struct Owners {
    pub own: Vec<usize>,
    pub other: Vec<usize>,
    pub merged: Vec<usize>,
}

pub struct Tree {
    /// By place: the rank, the world PE, and a number that is equal for members of one host.
    pub ranks: Vec<usize>,
    pub pes: Vec<u32>,
    hosts: Vec<u32>,
    /// Whether nodes split between hosts, and not by their size alone.
    follows_hosts: bool,
    /// This member's place, and its host group.
    pub place: usize,
    pub group: Range<usize>,
    /// From the bottom up. The first `group_height` lie within the host group.
    pub levels: Vec<Level>,
    group_height: usize,
    owners: OnceCell<Vec<Owners>>,
}

impl Tree {
    /// Places are ranks. The shape depends on the team's size alone, and so does the rounding of a float sum.
    pub fn by_rank(pes: &[u32], hosts: &[u32], rank: usize) -> Tree {
        Tree::new((0..pes.len()).collect(), pes.to_vec(), hosts.to_vec(), false, rank)
    }

    /// The members of a tree by rank, ordered so that each host is one host group.
    pub fn by_host(&self) -> Tree {
        let mut ranks = self.ranks.clone();
        ranks.sort_by_key(|&rank| self.hosts[rank]);
        let pick = |values: &[u32]| ranks.iter().map(|&rank| values[rank]).collect();
        let (pes, hosts, place) = (pick(&self.pes), pick(&self.hosts), position(&ranks, self.place));
        Tree::new(ranks, pes, hosts, true, place)
    }

    fn new(ranks: Vec<usize>, pes: Vec<u32>, hosts: Vec<u32>, follows_hosts: bool, place: usize) -> Tree {
        let mut node = 0..pes.len();
        let (levels, owners, group) = (Vec::new(), OnceCell::new(), node.clone());
        let mut tree = Tree { ranks, pes, hosts, follows_hosts, place, group, levels, group_height: 0, owners };
        while node.len() > 1 {
            let (left, right) = tree.split(&node);
            let (own, other) = if left.contains(&place) { (left, right) } else { (right, left) };
            if tree.shares_host(&node) {
                tree.group_height += 1;
            } else {
                tree.group = own.clone();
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

    fn shares_host(&self, node: &Range<usize>) -> bool {
        self.hosts[node.clone()].iter().all(|&host| host == self.hosts[node.start])
    }

    fn split(&self, node: &Range<usize>) -> (Range<usize>, Range<usize>) {
        let borders = (node.start + 1..node.end).filter(|&place| self.hosts[place - 1] != self.hosts[place]);
        let border =
            self.follows_hosts.then(|| borders.min_by_key(|&place| (2 * place).abs_diff(node.start + node.end)));
        let middle = border.flatten().unwrap_or(node.start + left_size(node.len()));
        (node.start..middle, middle..node.end)
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.pes.len()
    }

    #[inline]
    pub fn rank(&self) -> usize {
        self.ranks[self.place]
    }

    pub fn place_of(&self, rank: usize) -> usize {
        position(&self.ranks, rank)
    }

    /// Whether the whole team is one host group.
    #[inline]
    pub fn is_one_host(&self) -> bool {
        self.group_height == self.levels.len()
    }

    /// For a tree by host: whether any host has two members.
    pub fn has_local_peers(&self) -> bool {
        self.hosts.windows(2).any(|pair| pair[0] == pair[1])
    }

    pub fn group_levels(&self) -> &[Level] {
        &self.levels[..self.group_height]
    }

    /// The levels above the host group, from the bottom up.
    pub fn upper_levels(&self) -> impl DoubleEndedIterator<Item = (&Level, &Owners)> {
        let levels = &self.levels[self.group_height..];
        let describe = |level: &Level| {
            let (own, other) = (self.owners_of(&level.own), self.owners_of(&level.other));
            let merged = if level.side() == Side::Left { interleave(&own, &other) } else { interleave(&other, &own) };
            Owners { own, other, merged }
        };
        levels.iter().zip(self.owners.get_or_init(|| levels.iter().map(describe).collect()))
    }

    /// All places, in the order of their shares at the root. The team must span hosts.
    pub fn final_owners(&self) -> &[usize] {
        &self.upper_levels().next_back().expect("the team spans hosts").1.merged
    }

    fn owners_of(&self, node: &Range<usize>) -> Vec<usize> {
        if self.shares_host(node) {
            return node.clone().collect();
        }
        let (left, right) = self.split(node);
        interleave(&self.owners_of(&left), &self.owners_of(&right))
    }
}

/// Where a member stands in a list of members that holds it.
pub fn position(members: &[usize], member: usize) -> usize {
    members.iter().position(|&other| other == member).expect("the member is listed")
}

/// The size of a node's left child: about half, cut so that hosts stay whole if each has a power of two of members.
pub fn left_size(size: usize) -> usize {
    let unit = 1 << size.trailing_zeros();
    if unit == size { size / 2 } else { (size / unit).div_ceil(2) * unit }
}

/// Merges two orders of owners by the middles of their shares, so that each share moves as little as it can.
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

    fn trees(hosts: &[u32]) -> Vec<Tree> {
        let pes: Vec<u32> = (0..hosts.len() as u32).collect();
        (0..hosts.len()).map(|rank| Tree::by_rank(&pes, hosts, rank)).collect()
    }

    #[test]
    fn an_exchange_takes_logarithmic_rounds_of_at_most_two_frames() {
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
    fn hosts_of_a_power_of_two_are_host_groups_in_rank_order() {
        for (count, each) in [(3, 8), (7, 2), (5, 1), (4, 16)] {
            let hosts: Vec<u32> = (0..count * each).map(|rank| rank / each).collect();
            assert!(trees(&hosts).iter().all(|tree| tree.group.len() == each as usize));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn grouping_makes_each_host_a_host_group(hosts in prop::collection::vec(0..5u32, 1..24)) {
            for (rank, tree) in trees(&hosts).iter().map(Tree::by_host).enumerate() {
                let local_peers: Vec<usize> = (0..hosts.len()).filter(|&other| hosts[other] == hosts[rank]).collect();
                prop_assert_eq!(&tree.ranks[tree.group.clone()], &local_peers[..]);
                if let Some((_, top)) = tree.upper_levels().next_back() {
                    let mut places = top.merged.clone();
                    places.sort_unstable();
                    prop_assert!(places.into_iter().eq(0..hosts.len()));
                }
            }
        }
    }
}
