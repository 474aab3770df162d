//! The members of a host group, at work on each other's data in place. Each takes one share of a segment, and
//! handles it for all. A member whose data is outside the heap *stages* each segment in scratch for the others.

use std::ops::Range;
use std::sync::Arc;

use phyllo_kernels::span::Span;

use super::recursive_doubling::{barrier, concatenate, exchange};
use super::segments::share;
use super::tree::{Level, Tree};
use super::tree_order::BLOCK;
use crate::Result;
use crate::collectives::check::corrupt;
use crate::collectives::p2p::ranges::{chunks, overlap};
use crate::collectives::p2p::{Buffer, P2p, STRIDE, copy};
use crate::memory::heap::Block;

/// Set in a member's offset if that is the offset of its staging, and not of its data.
const STAGED: u64 = 1 << 63;

pub struct HostGroup<'a, P> {
    p2p: &'a P,
    tree: &'a Tree,
    data: &'a Buffer<'a>,
    pub staging: Option<Arc<Block>>,
    /// For each member, an offset in its heap.
    offsets: Vec<u64>,
}

impl<'a, P: P2p> HostGroup<'a, P> {
    /// Collective over the host group. `segment_bytes` is the most that will be staged at once.
    pub async fn open(p2p: &'a P, tree: &'a Tree, data: &'a Buffer<'a>, segment_bytes: usize) -> Result<Self> {
        let (offset, staging) = match data.heap_offset(0) {
            None if tree.group.len() > 1 => {
                p2p.scratch(segment_bytes).map(|block| (block.offset() as u64 | STAGED, Some(block)))?
            }
            offset => (offset.unwrap_or_default() as u64, None),
        };
        let mut message = offset.to_ne_bytes().to_vec();
        let gather = |level: &Level, ours: &mut Vec<u8>, theirs: &[u8]| {
            concatenate(level, ours, 0, theirs);
            if theirs.len() == 8 * level.other.len() { Ok(()) } else { Err(corrupt(level.from)) }
        };
        exchange(p2p, tree.group_levels(), &mut message, gather).await?;
        let offsets = message.chunks_exact(8).map(bytemuck::pod_read_unaligned).collect();
        Ok(HostGroup { p2p, tree, data, staging, offsets })
    }

    pub fn any_staged(&self) -> bool {
        self.offsets.iter().any(|offset| offset & STAGED != 0)
    }

    pub async fn barrier(&self) -> Result<()> {
        barrier(self.p2p, self.tree.group_levels()).await
    }

    fn own_share(&self, segment: &Range<usize>) -> Range<usize> {
        share(segment, self.tree.place - self.tree.group.start, self.offsets.len())
    }

    /// Copies `ranges` of a segment from the data to the staging, if this member has one.
    pub async fn stage(&self, segment: &Range<usize>, ranges: &[Range<usize>]) -> Result<()> {
        let Some(staging) = &self.staging else { return Ok(()) };
        self.copy_for_others(self.data, &Buffer::standing_in(staging, segment.start), segment, ranges).await
    }

    /// The reverse of `stage`.
    pub async fn unstage(&self, segment: &Range<usize>, ranges: &[Range<usize>]) -> Result<()> {
        let Some(staging) = &self.staging else { return Ok(()) };
        self.copy_for_others(&Buffer::standing_in(staging, segment.start), self.data, segment, ranges).await
    }

    /// Leaves out this member's own share, on which it works in the data itself.
    async fn copy_for_others(
        &self,
        source: &Buffer<'_>,
        target: &Buffer<'_>,
        segment: &Range<usize>,
        ranges: &[Range<usize>],
    ) -> Result<()> {
        let own = self.own_share(segment);
        for range in ranges {
            for part in [segment.start..own.start, own.end..segment.end].map(|side| overlap(range, &side)) {
                copy(self.p2p, source, part.clone(), target, part.start).await?;
            }
        }
        Ok(())
    }

    /// Lends `range` of every member's data. A member that stages has it at byte `staged_at` of its staging.
    pub fn with_members(
        &self,
        range: &Range<usize>,
        staged_at: usize,
        mut user: impl FnMut(&[Span<'_>]) -> Result<()>,
    ) -> Result<()> {
        self.data.with(range, |own| {
            let view = |(place, &offset): (usize, &u64)| {
                if place == self.tree.place {
                    return Ok(own);
                }
                let start = (offset & !STAGED) as usize + if offset & STAGED != 0 { staged_at } else { range.start };
                self.p2p.peer_memory(self.tree.pes[place], start, range.len())
            };
            user(&self.tree.group.clone().zip(&self.offsets).map(view).collect::<Result<Vec<_>>>()?)
        })
    }

    /// Calls `user` with each chunk of this member's share of a segment, and with that range of every member's data.
    pub async fn work_on(
        &self,
        segment: &Range<usize>,
        mut user: impl FnMut(&Range<usize>, &[Span<'_>]) -> Result<()>,
    ) -> Result<()> {
        let count = self.offsets.len();
        for chunk in chunks(self.own_share(segment), (2 * STRIDE / count).next_multiple_of(BLOCK)) {
            self.with_members(&chunk, chunk.start - segment.start, |members| user(&chunk, members))?;
            self.p2p.spend(chunk.len() * count).await;
        }
        Ok(())
    }
}
