//! Direct shared-memory collectives, for a team on one host. Each member reads its share of every member's data, and
//! writes the result to all who want it. That touches n bytes on each member, and takes two barriers; data outside
//! the heap costs two more copies, and two barriers for each segment. Every `tree` here is by rank.

use std::ops::Range;

use phyllo_kernels::reduce::Reduction;
use phyllo_kernels::span::Span;

use super::host_group::HostGroup;
use super::operation::Array;
use super::segments::Strips;
use super::tree::Tree;
use super::tree_order;
use crate::Result;
use crate::collectives::p2p::ranges::chunks;
use crate::collectives::p2p::{Buffer, P2p, copy};

/// Without a root, an allreduce.
pub async fn reduce(
    p2p: &impl P2p,
    tree: &Tree,
    data: &Array<'_>,
    reduction: Reduction,
    root: Option<usize>,
    segment_bytes: usize,
) -> Result<()> {
    let mut partials = Vec::new();
    let combine = |_: &Range<usize>, members: &[Span<'_>]| {
        // The first target is read back for the others, so it is this member's own.
        let (before, from_own) = members.split_at(tree.place);
        let targets = root.map_or_else(|| [from_own, before].concat(), |root| vec![members[root]]);
        tree_order::reduce(reduction, members, &targets, Some(tree.size()), &mut partials)
    };
    in_place(p2p, tree, data, segment_bytes, root.is_none_or(|root| root == tree.place), combine).await
}

pub async fn scan(
    p2p: &impl P2p,
    tree: &Tree,
    data: &Array<'_>,
    reduction: Reduction,
    exclusive: bool,
    segment_bytes: usize,
) -> Result<()> {
    in_place(p2p, tree, data, segment_bytes, true, |_, members| tree_order::scan(reduction, members, exclusive)).await
}

pub async fn broadcast(p2p: &impl P2p, tree: &Tree, data: &Array<'_>, root: usize, segment_bytes: usize) -> Result<()> {
    let spread = |_: &Range<usize>, members: &[Span<'_>]| {
        (0..members.len()).filter(|&rank| rank != root).try_for_each(|rank| members[rank].copy_from(members[root]))
    };
    in_place(p2p, tree, data, segment_bytes, tree.place != root, spread).await
}

/// Has each member call `work` on its share of all members' data.
async fn in_place(
    p2p: &impl P2p,
    tree: &Tree,
    data: &Array<'_>,
    segment_bytes: usize,
    wants_result: bool,
    mut work: impl FnMut(&Range<usize>, &[Span<'_>]) -> Result<()>,
) -> Result<()> {
    let group = HostGroup::open(p2p, tree, &data.buffer, segment_bytes.min(data.bytes)).await?;
    let staged = group.any_staged();
    for segment in chunks(0..data.bytes, if staged { segment_bytes } else { data.bytes }) {
        let all = std::slice::from_ref(&segment);
        if staged {
            group.stage(&segment, all).await?;
            group.barrier().await?;
        }
        group.work_on(&segment, &mut work).await?;
        group.barrier().await?;
        if wants_result {
            group.unstage(&segment, all).await?;
        }
    }
    Ok(())
}

/// Each member reduces its own block straight into its target.
pub async fn reduce_scatter(
    p2p: &impl P2p,
    tree: &Tree,
    data: &Array<'_>,
    reduction: Reduction,
    target: &Buffer<'_>,
    segment_bytes: usize,
) -> Result<()> {
    let (rank, size, mut partials) = (tree.place, tree.size(), Vec::new());
    let strips = Strips::new(data.bytes, reduction, size, segment_bytes);
    let group = HostGroup::open(p2p, tree, &data.buffer, size * strips.width).await?;
    let staged = group.any_staged();
    for offset in strips.offsets() {
        if let Some(staging) = group.staging.as_ref().map(|block| Buffer::standing_in(block, 0)) {
            for other in (0..size).filter(|&other| other != rank) {
                copy(p2p, &data.buffer, strips.of(other, offset), &staging, other * strips.width).await?;
            }
        }
        if staged {
            group.barrier().await?;
        }
        let own = strips.of(rank, offset);
        if !own.is_empty() {
            group.with_members(&own, rank * strips.width, |members| {
                let reduce = |to: Span<'_>| tree_order::reduce(reduction, members, &[to], Some(size), &mut partials);
                target.with(&(offset..offset + own.len()), reduce)
            })?;
            p2p.spend(size * own.len()).await;
        }
        if staged {
            group.barrier().await?;
        }
    }
    // No member may change its data while another still reads it.
    if staged { Ok(()) } else { group.barrier().await }
}
