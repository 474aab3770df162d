//! Members that work on each other's memory directly. Each takes a slice of the data, and handles it for all.

use std::ops::Range;
use std::sync::Arc;

use super::Call;
use super::header::{HEADER, concatenate, corrupt};
use super::memory::{CHUNK, Memory, chunks};
use super::tree::{Tree, left_size};
use crate::Result;
use crate::memory::heap::Block;
use phyllo_kernels::reduce::Reduction;
use phyllo_kernels::span::Span;

/// Partial results of this size stay in the first-level cache.
const BLOCK: usize = 8 << 10;
/// Set in a member's offset if that is of its staging, which holds one segment, and not of its data.
const STAGED: u64 = 1 << 63;

pub struct Island<'a> {
    call: &'a Call,
    tree: &'a Tree,
    pub data: Memory,
    /// Where the others find this member's data, if that is not heap memory.
    pub staging: Option<Arc<Block>>,
    /// For each member, an offset in its heap.
    offsets: Vec<u64>,
    partials: Vec<u8>,
}

impl<'a> Island<'a> {
    /// Collective over the island. `segment` is the most bytes that will be staged at once.
    pub async fn gather(call: &'a Call, tree: &'a Tree, data: Memory, segment: usize) -> Result<Island<'a>> {
        let hidden = tree.island.len() > 1 && data.heap_offset(0).is_none();
        let staging = hidden.then(|| call.scratch(segment)).transpose()?;
        let offset = match &staging {
            Some(block) => block.offset() as u64 | STAGED,
            None => data.heap_offset(0).unwrap_or_default() as u64,
        };
        let mut message = call.new_message(0);
        message.extend_from_slice(&offset.to_ne_bytes());
        call.exchange(tree.island_levels(), &mut message, concatenate).await?;
        let offsets: Vec<u64> = message[HEADER..].chunks_exact(8).map(bytemuck::pod_read_unaligned).collect();
        call.recycle(message);
        if offsets.len() != tree.island.len() {
            return Err(corrupt(tree.levels[0].from));
        }
        Ok(Island { call, tree, data, staging, offsets, partials: Vec::new() })
    }

    pub fn len(&self) -> usize {
        self.offsets.len()
    }

    /// This member's position.
    pub fn index(&self) -> usize {
        self.tree.place - self.tree.island.start
    }

    pub fn any_staged(&self) -> bool {
        self.offsets.iter().any(|offset| offset & STAGED != 0)
    }

    pub async fn meet(&self) -> Result<()> {
        self.call.meet(self.tree.island_levels()).await.map(drop)
    }

    /// Lends `range` of every member's data. Staged data has it at `staged_at`.
    pub fn with_views(
        &mut self,
        range: &Range<usize>,
        staged_at: usize,
        user: impl FnOnce(&mut Views<'_>) -> Result<()>,
    ) -> Result<()> {
        let (call, index) = (self.call, self.index());
        call.with(&self.data, range, |own| {
            let view = |(member, &offset): (usize, &u64)| {
                if member == index {
                    return Ok(own);
                }
                let start = (offset & !STAGED) as usize + if offset & STAGED != 0 { staged_at } else { range.start };
                call.local_peers_memory(self.tree.pes[self.tree.island.start + member], start, range.len())
            };
            let members = self.offsets.iter().enumerate().map(view).collect::<Result<_>>()?;
            user(&mut Views { members, partials: &mut self.partials })
        })
    }

    /// Calls `user` on `slice` of a segment, piece by piece.
    pub async fn work_on(
        &mut self,
        segment: &Range<usize>,
        slice: Range<usize>,
        mut user: impl FnMut(&mut Views<'_>, &Range<usize>) -> Result<()>,
    ) -> Result<()> {
        for chunk in chunks(slice, (2 * CHUNK / self.len()).next_multiple_of(BLOCK)) {
            self.with_views(&chunk, chunk.start - segment.start, |views| user(views, &chunk))?;
            self.call.pace(chunk.len() * self.len()).await;
        }
        Ok(())
    }

    /// Combines `slice` of the members' data into the same range of `target`.
    pub async fn reduce_into(
        &mut self,
        segment: &Range<usize>,
        slice: Range<usize>,
        reduction: Reduction,
        target: &Memory,
    ) -> Result<()> {
        let call = self.call;
        self.work_on(segment, slice, |views, chunk| call.with(target, chunk, |to| views.reduce(reduction, &[to], None)))
            .await
    }
}

/// The same range of each member's data.
pub struct Views<'a> {
    pub members: Vec<Span<'a>>,
    partials: &'a mut Vec<u8>,
}

impl Views<'_> {
    /// Combines the members in the tree's order into each of `targets`, which may be members too.
    /// With `team_size`, that is the whole reduction.
    pub fn reduce(&mut self, reduction: Reduction, targets: &[Span<'_>], team_size: Option<usize>) -> Result<()> {
        let depth = self.members.len().next_power_of_two().ilog2() as usize;
        self.partials.resize(if depth > 1 { 2 * depth * BLOCK } else { 0 }, 0);
        let partials = Span::of(self.partials);
        let conclusion = team_size.filter(|_| reduction.has_conclusion());
        // A second target is written in the same pass, if the combination is the result.
        let second = usize::from(targets.len() > 1 && self.members.len() > 1 && conclusion.is_none());
        for block in chunks(0..targets[0].len(), BLOCK) {
            let part = |index: usize| targets[index].slice(block.start, block.len());
            let result = part(0)?;
            match &self.members[..] {
                [only] => result.copy_from(only.slice(block.start, block.len())?)?,
                members => fold(reduction, members, block.start, [result, part(second)?], partials)?,
            }
            conclusion.map_or(Ok(()), |size| reduction.conclude(result, size))?;
            (second + 1..targets.len()).try_for_each(|index| part(index)?.copy_from(result))?;
        }
        Ok(())
    }

    /// Leaves each member its prefix, bracketed as the exchange of small data brackets it.
    pub fn scan(&self, reduction: Reduction, exclusive: bool) -> Result<()> {
        let mut blocks = self.members.clone();
        for block in chunks(0..self.members[0].len(), BLOCK) {
            for (part, member) in blocks.iter_mut().zip(&self.members) {
                *part = member.slice(block.start, block.len())?;
            }
            prefixes(reduction, &blocks)?;
            if exclusive {
                blocks.windows(2).rev().try_for_each(|pair| pair[1].copy_from(pair[0]))?;
                reduction.fill_identity(blocks[0])?;
            }
            (1..).zip(&blocks).try_for_each(|(count, &prefix)| reduction.conclude(prefix, count))?;
        }
        Ok(())
    }
}

/// Writes `results` last, so they may be among the two or more `members`.
fn fold(
    reduction: Reduction,
    members: &[Span<'_>],
    offset: usize,
    results: [Span<'_>; 2],
    spare: Span<'_>,
) -> Result<()> {
    let (left, right) = members.split_at(left_size(members.len()));
    let (mut operands, len) = (results, results[0].len());
    for (index, side) in [left, right].into_iter().enumerate() {
        operands[index] = if let [only] = side {
            only.slice(offset, len)?
        } else {
            let partial = spare.slice(index * BLOCK, len)?;
            fold(reduction, side, offset, [partial; 2], spare.slice(2 * BLOCK, spare.len() - 2 * BLOCK)?)?;
            partial
        };
    }
    reduction.combine_twice(results, operands[0], operands[1])
}

fn prefixes(reduction: Reduction, members: &[Span<'_>]) -> Result<()> {
    if members.len() > 1 {
        let (left, right) = members.split_at(left_size(members.len()));
        prefixes(reduction, left)?;
        prefixes(reduction, right)?;
        right.iter().try_for_each(|&member| reduction.combine(member, left[left.len() - 1], member))?;
    }
    Ok(())
}
