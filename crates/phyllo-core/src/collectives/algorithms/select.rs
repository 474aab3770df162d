//! The one table that chooses an algorithm, and all the thresholds that it uses. Every member makes the same choice.
//!
//! | Operation | Small | Large, on one host | Large, between hosts |
//! |---|---|---|---|
//! | Reduce, allreduce, reduce-scatter | eager | shared memory | hierarchical |
//! | Scan | eager | shared memory | recursive doubling |
//! | Broadcast | eager | shared memory if all data is in the heap, else linear | hierarchical |
//! | Allgather | eager | linear | hierarchical; linear among a few PEs that share no host |
//! | Gather | eager | linear | linear |
//! | Scatter, alltoall | eager; hypercube in a larger team | linear | linear |
//! | Allgather of separate arrays | | pairwise | a broadcast of each; pairwise between two PEs |
//! | Other exchanges of separate arrays | | pairwise | pairwise |

use std::cell::{Cell, OnceCell};

use phyllo_kernels::reduce::Reduction;

use super::operation::{Array, Operation, Outcome, Pattern};
use super::segments::Plan;
use super::tree::Tree;
use super::{eager, hierarchical, linear, pairwise, recursive_doubling, shared_memory};
use crate::Result;
use crate::collectives::check::Signature;
use crate::collectives::check::signature::{FAULT, PRIVATE, WITHHELD};
use crate::collectives::p2p::P2p;
use crate::transport::MAX_BODY;

/// In a team of up to this size, one frame at each level is quicker than more rounds: all members get every small
/// part, where a larger team routes them, and between hosts more data counts as small.
const FEW_MEMBERS: usize = 4;
/// Up to this size, an allgather among members that share no host is linear.
const MOST_FOR_LINEAR_ALLGATHER: usize = 8;

/// The bytes that a team's small parts may take together: 16 KiB, but at least 64 for each member.
pub fn inbox_bytes(size: usize) -> usize {
    (64 * size).max(16 << 10)
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// The most bytes of a vector that take the eager path.
    pub eager: usize,
    /// The bytes of a segment. Within a host it stays in the caches; between hosts it must outweigh the latency.
    pub local_segment: usize,
    pub remote_segment: usize,
}

impl Limits {
    /// `hosts` has a number for each member, which is equal for members of one host.
    pub fn for_hosts(hosts: &[u32]) -> Limits {
        let size = hosts.len();
        let eager = match size {
            _ if hosts.iter().all(|&host| host == hosts[0]) => 4 << 10,
            ..=FEW_MEMBERS => MAX_BODY,
            _ => 32 << 10,
        };
        let (local_segment, remote_segment) = ((size << 18).min(4 << 20), (size << 15).clamp(4 << 20, 16 << 20));
        Limits { eager, local_segment, remote_segment }
    }
}

/// Which large collectives use the host groups. Without them, every member takes part alike.
#[derive(Clone, Copy)]
pub struct Hierarchy {
    pub allreduce: bool,
    pub allgather: bool,
}

/// One member's trees and settings.
pub struct Selector {
    by_rank: Tree,
    by_host: OnceCell<Tree>,
    /// By rank, as if no two members shared a host.
    flat: OnceCell<Tree>,
    limits: Limits,
    pub hierarchy: Cell<Hierarchy>,
    /// The eager message, kept between steps so that a small one allocates nothing.
    message: Cell<Vec<u8>>,
}

impl Selector {
    pub fn new(pes: &[u32], hosts: &[u32], rank: usize, limits: Limits) -> Selector {
        let (by_host, flat, message) = Default::default();
        let hierarchy = Cell::new(Hierarchy { allreduce: true, allgather: true });
        Selector { by_rank: Tree::by_rank(pes, hosts, rank), by_host, flat, limits, hierarchy, message }
    }

    /// Runs one step of a collective.
    #[inline]
    pub async fn run(&self, p2p: &impl P2p, signature: &Signature, operation: &Operation<'_>) -> Result<Outcome> {
        let (is_small, routed) = match operation {
            Operation::Barrier => (true, false),
            Operation::Reduce { data, .. }
            | Operation::Scan { data, .. }
            | Operation::ReduceScatter { data, .. }
            | Operation::Broadcast { data, .. } => (data.bytes <= self.limits.eager, false),
            Operation::AnnounceParts { parts, .. } => {
                let is_personal = matches!(parts.pattern, Pattern::Scatter(_) | Pattern::Alltoall);
                (true, is_personal && self.by_rank.size() > FEW_MEMBERS)
            }
            _ => (false, false),
        };
        if !is_small {
            // In a box of its own, the state of the large algorithms does not weigh on a small collective's task.
            return Box::pin(self.run_large(p2p, signature, operation)).await;
        }
        let mut message = self.message.take();
        let code = eager::run(p2p, &self.by_rank, signature, operation, routed, &mut message).await?;
        if message.capacity() <= 2 * MAX_BODY {
            self.message.set(message);
        }
        Ok(match (code & FAULT != 0, code & WITHHELD != 0) {
            (true, _) => Outcome::Refused,
            (false, true) => Outcome::Announced,
            (false, false) => Outcome::Done,
        })
    }

    async fn run_large(&self, p2p: &impl P2p, signature: &Signature, operation: &Operation<'_>) -> Result<Outcome> {
        let tree = &self.by_rank;
        let outcome = match operation {
            Operation::ExchangeArrays { sources, targets } => {
                pairwise::exchange(p2p, tree, |rank| &sources[rank], targets).await.map(|()| Outcome::Done)?
            }
            Operation::AllgatherArrays(arrays) if !tree.is_one_host() && tree.size() > 2 => {
                self.broadcast_each(p2p, signature, arrays).await?
            }
            _ => {
                let in_heap = |data: &Array<'_>| data.pinned(p2p).buffer.in_block(0).is_some();
                let is_private = matches!(operation, Operation::Broadcast { data, .. } if !in_heap(data));
                let signature = &signature.with(if is_private { PRIVATE } else { 0 });
                let code = eager::run(p2p, tree, signature, &Operation::Barrier, false, &mut Vec::new()).await?;
                if code & FAULT != 0 {
                    Outcome::Refused
                } else {
                    p2p.begin_large_step();
                    self.move_large(p2p, operation, code & PRIVATE != 0).await.map(|()| Outcome::Done)?
                }
            }
        };
        p2p.end_step();
        Ok(outcome)
    }

    /// For an operation on which the members have agreed.
    async fn move_large(&self, p2p: &impl P2p, operation: &Operation<'_>, any_private: bool) -> Result<()> {
        let (by_rank, one_host) = (&self.by_rank, self.by_rank.is_one_host());
        let Limits { local_segment: local, remote_segment: remote, .. } = self.limits;
        match *operation {
            Operation::Reduce { ref data, reduction, root } => match self.tree_for(reduction, root.is_none()) {
                tree if tree.is_one_host() => {
                    shared_memory::reduce(p2p, tree, &data.pinned(p2p), reduction, root, local).await
                }
                tree => {
                    let plan = Plan::Reduce(reduction, root.map(|root| tree.place_of(root)));
                    hierarchical::run(p2p, tree, &data.pinned(p2p), &plan, remote).await
                }
            },
            Operation::ReduceScatter { ref data, reduction, ref target } if one_host => {
                shared_memory::reduce_scatter(p2p, by_rank, &data.pinned(p2p), reduction, target, local).await
            }
            Operation::ReduceScatter { ref data, reduction, ref target } => {
                hierarchical::reduce_scatter(p2p, self.tree_for(reduction, false), data, reduction, target, remote)
                    .await
            }
            Operation::Scan { ref data, reduction, exclusive } if one_host => {
                shared_memory::scan(p2p, by_rank, &data.pinned(p2p), reduction, exclusive, local).await
            }
            Operation::Scan { ref data, reduction, exclusive } => {
                recursive_doubling::scan(p2p, by_rank, &data.pinned(p2p), reduction, exclusive, remote).await
            }
            // Receivers copy one piece while the root bounces the next, where staging would have them take turns.
            Operation::Broadcast { ref data, root } if one_host && any_private => {
                linear::broadcast(p2p, by_rank, &data.pinned(p2p), root).await
            }
            Operation::Broadcast { ref data, root } if one_host => {
                shared_memory::broadcast(p2p, by_rank, &data.pinned(p2p), root, local).await
            }
            Operation::Broadcast { ref data, root } => {
                let plan = Plan::Allgather(vec![(self.by_host().place_of(root), 0..data.bytes)]);
                hierarchical::run(p2p, self.by_host(), &data.pinned(p2p), &plan, remote).await
            }
            Operation::DeliverParts(parts) if parts.pattern == Pattern::Allgather && self.gathers_by_host() => {
                hierarchical::allgather(p2p, self.by_host(), parts, remote).await
            }
            Operation::DeliverParts(parts) => linear::deliver(p2p, by_rank, parts).await,
            Operation::AllgatherArrays(arrays) => {
                pairwise::exchange(p2p, by_rank, |_| &arrays[by_rank.place], arrays).await
            }
            Operation::Barrier | Operation::AnnounceParts { .. } | Operation::ExchangeArrays { .. } => {
                unreachable!("these have no large data that follows an agreement")
            }
        }
    }

    /// An allgather that sends each host one copy of each array.
    async fn broadcast_each(&self, p2p: &impl P2p, signature: &Signature, arrays: &[Array<'_>]) -> Result<Outcome> {
        for (root, data) in arrays.iter().enumerate().filter(|(_, data)| data.bytes > 0) {
            let broadcast = Operation::Broadcast { data: data.clone(), root };
            if Box::pin(self.run(p2p, signature, &broadcast)).await? == Outcome::Refused {
                return Ok(Outcome::Refused);
            }
        }
        Ok(Outcome::Done)
    }

    /// A reduction that rounds keeps to the order of the ranks, so that its bits do not depend on the placement.
    fn tree_for(&self, reduction: Reduction, is_allreduce: bool) -> &Tree {
        let Tree { pes, place, .. } = &self.by_rank;
        if is_allreduce && !self.hierarchy.get().allreduce {
            self.flat.get_or_init(|| Tree::by_rank(pes, pes, *place))
        } else if reduction.rounds() || self.by_rank.is_one_host() {
            &self.by_rank
        } else {
            self.by_host()
        }
    }

    fn by_host(&self) -> &Tree {
        self.by_host.get_or_init(|| self.by_rank.by_host())
    }

    /// Whether a hierarchical allgather is worth its copies. It sends each host the data once, in few rounds.
    fn gathers_by_host(&self) -> bool {
        self.hierarchy.get().allgather
            && !self.by_rank.is_one_host()
            && (self.by_rank.size() > MOST_FOR_LINEAR_ALLGATHER || self.by_host().has_local_peers())
    }
}
