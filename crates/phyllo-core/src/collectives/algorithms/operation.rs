//! The arguments and the result of one step of a collective. Members are named by rank, and lengths are in bytes.

use std::cell::Cell;
use std::ops::Range;

use phyllo_kernels::reduce::Reduction;

use crate::collectives::p2p::ranges::end_to_end;
use crate::collectives::p2p::{Buffer, P2p};
use crate::{Result, bail};

/// A buffer, and how many of its bytes take part.
#[derive(Clone)]
pub struct Array<'a> {
    pub buffer: Buffer<'a>,
    pub bytes: usize,
}

impl<'a> Array<'a> {
    pub fn pinned(&self, p2p: &impl P2p) -> Array<'a> {
        Array { buffer: p2p.pin(&self.buffer, self.bytes), bytes: self.bytes }
    }
}

pub enum Operation<'a> {
    /// Exchanges nothing but the signature.
    Barrier,
    /// MPI_Reduce in place, or without a root, MPI_Allreduce.
    Reduce { data: Array<'a>, reduction: Reduction, root: Option<usize> },
    /// MPI_Scan or MPI_Exscan, in place. An exclusive scan gives rank 0 the identity.
    Scan { data: Array<'a>, reduction: Reduction, exclusive: bool },
    /// MPI_Reduce_scatter, into blocks whose lengths differ by at most one element.
    ReduceScatter { data: Array<'a>, reduction: Reduction, target: Buffer<'a> },
    /// MPI_Bcast.
    Broadcast { data: Array<'a>, root: usize },
    /// Tells each member the lengths of the parts for it. The parts arrive too if none is over its share of the
    /// target, which has `inbox` bytes on all members, and if no member gets more than its `room`.
    AnnounceParts { parts: &'a Parts<'a>, inbox: usize, room: usize },
    /// Moves parts whose lengths are known, as MPI_Alltoallv and its kin do.
    DeliverParts(&'a Parts<'a>),
    /// An allgather in which each rank's part is an array of its own. This member's holds what it sends.
    AllgatherArrays(&'a [Array<'a>]),
    /// MPI_Alltoallw, with an array to and from each other rank. It is no step of the whole team: a member with
    /// nothing to send or receive need not take part, and so the signature is not exchanged.
    ExchangeArrays { sources: &'a [Array<'a>], targets: &'a [Array<'a>] },
}

/// Who sends a part to whom. The number is the root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    Broadcast(usize),
    Allgather,
    Gather(usize),
    Scatter(usize),
    Alltoall,
}

/// Parts of any lengths, which lie end to end in the order of the ranks.
pub struct Parts<'a> {
    pub pattern: Pattern,
    pub source: Buffer<'a>,
    /// By rank. Where a member has a single part, the first entry is its length.
    pub sent: &'a [usize],
    pub target: Buffer<'a>,
    /// By rank. `AnnounceParts` fills them in.
    pub received: &'a [Cell<usize>],
}

impl Parts<'_> {
    /// The receiver and the source range of each part that `rank` sends. A receiver of None means all members.
    pub fn outgoing(&self, rank: usize) -> impl Iterator<Item = (Option<usize>, Range<usize>)> {
        let count = match self.pattern {
            Pattern::Broadcast(root) | Pattern::Scatter(root) if root != rank => 0,
            Pattern::Broadcast(_) | Pattern::Allgather | Pattern::Gather(_) => 1,
            Pattern::Scatter(_) | Pattern::Alltoall => self.sent.len(),
        };
        let receiver = |index| match self.pattern {
            Pattern::Broadcast(_) | Pattern::Allgather => None,
            Pattern::Gather(root) => Some(root),
            Pattern::Scatter(_) | Pattern::Alltoall => Some(index),
        };
        (0..count).map(receiver).zip(end_to_end(self.sent.iter().copied()))
    }

    /// The range of the source that `rank` sends to itself.
    pub fn own(&self, rank: usize) -> Result<Range<usize>> {
        let own = self.outgoing(rank).find(|(receiver, _)| receiver.is_none_or(|receiver| receiver == rank));
        let range = own.map_or(0..0, |(_, range)| range);
        if range.len() != self.received[rank].get() {
            bail!(Runtime, "the lengths of a collective's parts changed between its steps");
        }
        Ok(range)
    }

    /// The range of the target for each rank's part.
    pub fn incoming(&self) -> Vec<Range<usize>> {
        end_to_end(self.received.iter().map(Cell::get)).collect()
    }
}

phyllo_kernels::coded_enum! {
    "collective-outcome",
    /// How a step ended. It is the same on all members.
    pub enum Outcome {
        Done,
        /// The members disagree, or one has an error. No data has changed.
        Refused,
        /// The lengths of the parts are known, and `DeliverParts` must move them.
        Announced,
    }
}
