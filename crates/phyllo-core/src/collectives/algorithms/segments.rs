//! How large data is cut. It is processed one *segment* at a time, which bounds the scratch, and each of some members
//! takes a *share* of the segment.

use std::ops::Range;

use phyllo_kernels::reduce::Reduction;

use crate::collectives::p2p::ranges::overlap;

/// Shares start on cache lines, which suits every element type too.
pub const LINE: usize = 64;

/// One of `count` nearly equal shares of a segment.
pub fn share(segment: &Range<usize>, index: usize, count: usize) -> Range<usize> {
    let border = |index| segment.end.min(segment.start + segment.len().div_ceil(LINE) * index / count * LINE);
    border(index)..border(index + 1)
}

/// A rank's block of a reduce-scatter. Blocks differ by at most one element of `width` bytes, the longer first.
pub fn block(bytes: usize, width: usize, rank: usize, size: usize) -> Range<usize> {
    let length = bytes / width;
    let start = |rank: usize| (rank * (length / size) + rank.min(length % size)) * width;
    start(rank)..start(rank + 1)
}

/// The segments of a reduce-scatter. Each is made of one *strip* from every rank's block.
pub struct Strips {
    blocks: Vec<Range<usize>>,
    /// The bytes that a strip takes in a segment. The last strips of the blocks may be shorter.
    pub width: usize,
}

impl Strips {
    /// For data that is not empty.
    pub fn new(bytes: usize, reduction: Reduction, size: usize, segment_bytes: usize) -> Strips {
        let blocks = Vec::from_iter((0..size).map(|rank| block(bytes, reduction.dtype.width(), rank, size)));
        Strips { width: (segment_bytes / size / LINE).clamp(1, blocks[0].len().div_ceil(LINE)) * LINE, blocks }
    }

    /// For each segment, where its strips start within their blocks.
    pub fn offsets(&self) -> impl Iterator<Item = usize> {
        (0..self.blocks[0].len()).step_by(self.width)
    }

    pub fn of(&self, rank: usize, offset: usize) -> Range<usize> {
        let block = &self.blocks[rank];
        overlap(block, &(block.start + offset..block.start + offset + self.width))
    }
}

/// Which members contribute which bytes, and which need the result. Members are named by place.
pub enum Plan {
    /// All contribute all bytes. The result goes to one member, or to all.
    Reduce(Reduction, Option<usize>),
    /// Each range goes from the member that holds it to all others. The ranges cover the data, in order.
    Allgather(Vec<(usize, Range<usize>)>),
}

impl Plan {
    /// The ranges of a segment that some member of `node` contributes to.
    pub fn held(&self, segment: &Range<usize>, node: &Range<usize>) -> Vec<Range<usize>> {
        match self {
            Plan::Reduce(..) => vec![segment.clone()],
            Plan::Allgather(holders) => joined(within(holders, segment).filter(|(place, _)| node.contains(place))),
        }
    }

    /// The ranges of a segment whose result `node` must receive.
    pub fn wanted(&self, segment: &Range<usize>, node: &Range<usize>) -> Vec<Range<usize>> {
        match self {
            Plan::Reduce(_, Some(root)) if !node.contains(root) => Vec::new(),
            Plan::Reduce(..) => vec![segment.clone()],
            Plan::Allgather(holders) => joined(within(holders, segment).filter(|(place, _)| !node.contains(place))),
        }
    }
}

/// The holders whose ranges overlap `part`, each with the overlap.
pub fn within(holders: &[(usize, Range<usize>)], part: &Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
    let first = holders.partition_point(|(_, range)| range.end <= part.start);
    let touching = holders[first..].iter().take_while(|(_, range)| range.start < part.end);
    touching.map(|(place, range)| (*place, overlap(range, part))).filter(|(_, range)| !range.is_empty())
}

/// The holders' ranges, with those that adjoin made one.
fn joined(holders: impl Iterator<Item = (usize, Range<usize>)>) -> Vec<Range<usize>> {
    let mut ranges: Vec<Range<usize>> = Vec::new();
    for (_, range) in holders {
        match ranges.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => ranges.push(range),
        }
    }
    ranges
}
