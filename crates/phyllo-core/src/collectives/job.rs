//! What a large collective does, and how its data is cut into segments and shares.

use std::ops::Range;

use super::memory::overlap;
use super::tree::Tree;
use phyllo_kernels::reduce::Reduction;

/// Shares start on cache lines, which suits every element type too.
pub const LINE: usize = 64;

/// Members are given by their places.
pub enum Job {
    /// The result goes to one member, or to all.
    Reduce(Reduction, Option<usize>),
    /// Only for a team that is one island. The flag makes it exclusive.
    Scan(Reduction, bool),
    /// Each range goes from the member that holds it to all others. The ranges cover the data, in order.
    Spread(Vec<(usize, Range<usize>)>),
}

impl Job {
    /// The parts of a segment that the members of a node have something for, or with `held` false, have not.
    fn ranges(&self, segment: &Range<usize>, node: &Range<usize>, held: bool) -> Vec<Range<usize>> {
        let Job::Spread(holders) = self else { return Vec::from_iter(held.then(|| segment.clone())) };
        let mut ranges: Vec<Range<usize>> = Vec::new();
        for (_, range) in within(holders, segment).filter(|(place, _)| node.contains(place) == held) {
            match ranges.last_mut() {
                Some(last) if last.end == range.start => last.end = range.end,
                _ => ranges.push(range),
            }
        }
        ranges
    }

    pub fn held(&self, segment: &Range<usize>, node: &Range<usize>) -> Vec<Range<usize>> {
        self.ranges(segment, node, true)
    }

    pub fn wanted(&self, segment: &Range<usize>, node: &Range<usize>) -> Vec<Range<usize>> {
        match self {
            Job::Reduce(_, Some(root)) if !node.contains(root) => Vec::new(),
            Job::Reduce(..) | Job::Scan(..) => vec![segment.clone()],
            Job::Spread(_) => self.ranges(segment, node, false),
        }
    }
}

pub fn within(holders: &[(usize, Range<usize>)], part: &Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
    let first = holders.partition_point(|(_, range)| range.end <= part.start);
    let touching = holders[first..].iter().take_while(|(_, range)| range.start < part.end);
    touching.map(|(place, range)| (*place, overlap(range, part))).filter(|(_, range)| !range.is_empty())
}

/// One of `count` nearly equal parts of a segment.
pub fn share(segment: &Range<usize>, index: usize, count: usize) -> Range<usize> {
    let border = |index| segment.end.min(segment.start + segment.len().div_ceil(LINE) * index / count * LINE);
    border(index)..border(index + 1)
}

/// Within a host a segment stays in the caches; between hosts it has to outweigh the network's latency.
pub fn segment_bytes(tree: &Tree) -> usize {
    let size = tree.pes.len();
    if tree.is_one_island() { (size << 18).min(4 << 20) } else { (size << 15).clamp(4 << 20, 16 << 20) }
}
