//! Rabenseifner's allreduce: a reduce-scatter by recursive halving, then an allgather by recursive doubling.
//! Each half takes L rounds, and sends about n bytes. With one holder and no reduction, the same two halves are
//! van de Geijn's scatter-allgather broadcast.
//!
//! They cover the levels above the host groups. So each member starts, and ends, with its host group's share of the
//! segment in `work`, which is the whole segment for a member that is alone on its host.

use std::ops::Range;

use super::segments::{LINE, Plan, share};
use super::tree::{Owners, Tree, position};
use crate::Result;
use crate::collectives::p2p::ranges::overlap;
use crate::collectives::p2p::{Buffer, Flow, Landing, P2p, Transfer};

/// One segment on its way between the hosts.
pub struct Segment<'a> {
    pub tree: &'a Tree,
    pub plan: &'a Plan,
    pub range: &'a Range<usize>,
    /// Holds this member's share at each level.
    pub work: &'a Buffer<'a>,
}

/// Leaves each member its share of the result, in the order of the tree's final owners. `gathers` says that
/// `allgather` comes next.
pub async fn reduce_scatter(p2p: &impl P2p, segment: &Segment<'_>, gathers: bool) -> Result<()> {
    let &Segment { tree, plan, range, work } = segment;
    for (level, owners) in tree.upper_levels() {
        let (old, new) = (segment.own_share(&owners.own), segment.own_share(&owners.merged));
        let [ours, theirs] = [&level.own, &level.other].map(|child| plan.held(range, child));
        // Where the children differ in size, shares first shift within each child.
        let sends = segment.flows(&owners.merged, &level.own, &old, &ours);
        let receives = segment.flows(&owners.own, &level.own, &new, &ours);
        p2p.transfer(segment.transfer(owners, sends, receives)).await?;
        let is_root = owners.merged.len() == tree.size();
        let landing = match *plan {
            Plan::Reduce(reduction, None) if gathers && is_root && !reduction.has_conclusion() => {
                Landing::CombineAndForward(reduction, level.side())
            }
            Plan::Reduce(reduction, _) => Landing::Combine(reduction, level.side()),
            Plan::Allgather(_) => Landing::Copy,
        };
        let sends = segment.flows(&owners.merged, &level.other, &old, &ours);
        let receives = segment.flows(&owners.other, &level.other, &new, &theirs);
        p2p.transfer(Transfer { landing, ..segment.transfer(owners, sends, receives) }).await?;
    }
    let Plan::Reduce(reduction, _) = plan else { return Ok(()) };
    work.with(&segment.own_share(tree.final_owners()), |result| reduction.conclude(result, tree.size()))
}

/// Brings the shares that `reduce_scatter` left to every host group that wants them.
pub async fn allgather(p2p: &impl P2p, segment: &Segment<'_>) -> Result<()> {
    for (level, owners) in segment.tree.upper_levels().rev() {
        let (old, new) = (segment.own_share(&owners.merged), segment.own_share(&owners.own));
        let [ours, theirs] = [&level.own, &level.other].map(|child| segment.plan.wanted(segment.range, child));
        let mut sends = segment.flows(&owners.other, &level.other, &old, &theirs);
        sends.extend(segment.flows(&owners.own, &level.own, &old, &ours));
        let receives = segment.flows(&owners.merged, &(0..segment.tree.size()), &new, &ours);
        p2p.transfer(segment.transfer(owners, sends, receives)).await?;
    }
    Ok(())
}

impl Segment<'_> {
    fn own_share(&self, owners: &[usize]) -> Range<usize> {
        share(self.range, position(owners, self.tree.place), owners.len())
    }

    /// A flow for each of `owners` in `node` whose share overlaps `own`, cut to the ranges that `parts` lists.
    fn flows(&self, owners: &[usize], node: &Range<usize>, own: &Range<usize>, parts: &[Range<usize>]) -> Vec<Flow> {
        // No share before this one reaches `own`.
        let first = (own.start - self.range.start) / LINE * owners.len() / self.range.len().div_ceil(LINE);
        let shares = (first..owners.len()).map(|index| (owners[index], share(self.range, index, owners.len())));
        let mut flows = Vec::new();
        for (place, theirs) in shares.take_while(|(_, theirs)| theirs.start < own.end) {
            if place != self.tree.place && node.contains(&place) {
                let common = overlap(&theirs, own);
                flows.extend(parts.iter().map(|part| Flow { pe: self.tree.pes[place], range: overlap(&common, part) }));
            }
        }
        flows
    }

    fn transfer(&self, owners: &Owners, sends: Vec<Flow>, receives: Vec<Flow>) -> Transfer<'_> {
        let senders = owners.merged.len().div_ceil(owners.own.len().min(owners.other.len()));
        Transfer { senders, ..Transfer::new(self.work, sends, self.work, receives) }
    }
}
