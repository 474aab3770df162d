//! Hierarchical collectives, for a team that spans hosts. For each segment, every host group collects its members'
//! data in shared memory, the groups run Rabenseifner's algorithm, and each hands the result to its members.
//! So a whole host sends about 2 n bytes, and n in a reduce-scatter. With one member a host, it is Rabenseifner's alone.

use std::ops::Range;

use phyllo_kernels::reduce::Reduction;
use phyllo_kernels::span::Span;

use super::host_group::HostGroup;
use super::operation::{Array, Parts};
use super::rabenseifner::{self, Segment};
use super::recursive_doubling::barrier;
use super::segments::{Plan, Strips, within};
use super::tree::{Tree, position};
use super::tree_order;
use crate::Result;
use crate::collectives::p2p::ranges::chunks;
use crate::collectives::p2p::{Buffer, P2p, copy};

/// A reduce, an allreduce, a broadcast or an allgather, as `plan` says, in place.
pub async fn run(p2p: &impl P2p, tree: &Tree, data: &Array<'_>, plan: &Plan, segment_bytes: usize) -> Result<()> {
    let step = segment_bytes.min(data.bytes).max(1);
    let group = HostGroup::open(p2p, tree, &data.buffer, step).await?;
    // The work needs scratch if local peers are reading the data, or if the data must stay as it is.
    let needs_scratch = tree.group.len() > 1 || matches!(plan, Plan::Reduce(_, Some(_)));
    let scratch = needs_scratch.then(|| p2p.scratch(step)).transpose()?;
    let own = tree.place..tree.place + 1;
    for range in chunks(0..data.bytes, step) {
        group.stage(&range, &plan.held(&range, &own)).await?;
        if range.start > 0 && !matches!(plan, Plan::Reduce(_, None)) {
            // Nothing else keeps a member that only sends from running many segments ahead.
            barrier(p2p, &tree.levels).await?;
        } else if group.any_staged() {
            group.barrier().await?;
        }
        let work = scratch.as_ref().map(|block| Buffer::standing_in(block, range.start));
        let segment = Segment { tree, plan, range: &range, work: work.as_ref().unwrap_or(&data.buffer) };
        if needs_scratch {
            collect(&group, &segment).await?;
        }
        rabenseifner::reduce_scatter(p2p, &segment, true).await?;
        rabenseifner::allgather(p2p, &segment).await?;
        if needs_scratch {
            hand_out(&group, &segment).await?;
        }
        group.barrier().await?;
        group.unstage(&range, &plan.wanted(&range, &own)).await?;
    }
    Ok(())
}

/// Each member puts its part in its place in the target, from where it spreads.
pub async fn allgather(p2p: &impl P2p, tree: &Tree, parts: &Parts<'_>, segment_bytes: usize) -> Result<()> {
    let mut holders = Vec::from_iter(parts.incoming().into_iter().map(|range| (0, range)));
    tree.ranks.iter().enumerate().for_each(|(place, &rank)| holders[rank].0 = place);
    let data = Array { buffer: parts.target.clone(), bytes: holders[tree.size() - 1].1.end }.pinned(p2p);
    copy(p2p, &parts.source, parts.own(tree.rank())?, &data.buffer, holders[tree.rank()].1.start).await?;
    run(p2p, tree, &data, &Plan::Allgather(holders), segment_bytes).await
}

/// Each segment's strips are first arranged in scratch, so that recursive halving leaves each member its own strip.
pub async fn reduce_scatter(
    p2p: &impl P2p,
    tree: &Tree,
    data: &Array<'_>,
    reduction: Reduction,
    target: &Buffer<'_>,
    segment_bytes: usize,
) -> Result<()> {
    let strips = Strips::new(data.bytes, reduction, tree.size(), segment_bytes);
    let (range, owners, has_local_peers) = (0..tree.size() * strips.width, tree.final_owners(), tree.group.len() > 1);
    let scratch = || p2p.scratch(range.end).map(|block| Buffer::standing_in(&block, 0));
    let arranged = scratch()?;
    let work = if has_local_peers { scratch()? } else { arranged.clone() };
    let segment = Segment { tree, plan: &Plan::Reduce(reduction, None), range: &range, work: &work };
    let group = HostGroup::open(p2p, tree, &arranged, 0).await?;
    let own_start = position(owners, tree.place) * strips.width;
    for offset in strips.offsets() {
        for (index, &place) in owners.iter().enumerate() {
            copy(p2p, &data.buffer, strips.of(tree.ranks[place], offset), &arranged, index * strips.width).await?;
        }
        group.barrier().await?;
        if has_local_peers {
            collect(&group, &segment).await?;
        }
        rabenseifner::reduce_scatter(p2p, &segment, false).await?;
        copy(p2p, &work, own_start..own_start + strips.of(tree.rank(), offset).len(), target, offset).await?;
        group.barrier().await?;
    }
    Ok(())
}

/// Fills this member's share of the work with what its host group contributes.
async fn collect(group: &HostGroup<'_, impl P2p>, &Segment { tree, plan, range, work }: &Segment<'_>) -> Result<()> {
    let mut partials = Vec::new();
    let fill = |chunk: &Range<usize>, members: &[Span<'_>]| match plan {
        Plan::Reduce(reduction, _) => {
            work.with(chunk, |to| tree_order::reduce(*reduction, members, &[to], None, &mut partials))
        }
        Plan::Allgather(holders) => {
            within(holders, chunk).filter(|(place, _)| tree.group.contains(place)).try_for_each(|(place, part)| {
                let source = members[place - tree.group.start].slice(part.start - chunk.start, part.len())?;
                work.with(&part, |to| to.copy_from(source))
            })
        }
    };
    group.work_on(range, fill).await
}

/// Copies this member's share of the work to each member of its host group that wants it.
async fn hand_out(group: &HostGroup<'_, impl P2p>, &Segment { tree, plan, range, work }: &Segment<'_>) -> Result<()> {
    let spread = |chunk: &Range<usize>, members: &[Span<'_>]| {
        for (place, member) in tree.group.clone().zip(members) {
            for part in plan.wanted(chunk, &(place..place + 1)) {
                let target = member.slice(part.start - chunk.start, part.len())?;
                work.with(&part, |result| target.copy_from(result))?;
            }
        }
        Ok(())
    };
    group.work_on(range, spread).await
}
