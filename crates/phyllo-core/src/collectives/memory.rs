//! The memory that a collective works on, and its scratch.

use std::ops::Range;
use std::sync::Arc;

use super::Call;
use super::header::corrupt;
use crate::memory::heap::Block;
use crate::{Error, Kind, Result};
use phyllo_kernels::span::Span;

// A task's buffers.
pub const DATA: usize = 0;
pub const OUTPUT: usize = 1;
/// As f64s: the bytes that go to each member, then those that come from each, then the room for those.
pub const LENGTHS: usize = 2;

/// A long copy or reduction goes in steps of this many bytes, between which it may pause.
pub const CHUNK: usize = 256 << 10;
const SPARE_BLOCKS: usize = 4;

#[derive(Clone)]
pub enum Memory {
    /// One of the task's buffers, which only this process can reach.
    Lent(usize),
    /// A block from this offset on.
    Heap(Arc<Block>, usize),
    /// Scratch that stands for the data from this offset on.
    Scratch(Arc<Block>, usize),
}

impl Memory {
    /// The block that holds the byte at `offset`, and where in it.
    pub fn in_block(&self, offset: usize) -> Option<(&Block, usize)> {
        match self {
            Memory::Lent(_) => None,
            Memory::Heap(block, start) => Some((block, start + offset)),
            Memory::Scratch(block, first) => Some((block, offset - first)),
        }
    }

    /// Where local peers find the byte at `offset`, if they can.
    pub fn heap_offset(&self, offset: usize) -> Option<usize> {
        self.in_block(offset).map(|(block, inner)| block.offset() + inner)
    }
}

pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    let start = a.start.max(b.start);
    start..a.end.min(b.end).max(start)
}

pub fn chunks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(size).map(move |start| start..range.end.min(start + size))
}

/// Takes up to `most` bytes off the front of a range.
pub fn take_front(range: &mut Range<usize>, most: usize) -> Range<usize> {
    let start = range.start;
    range.start += most.min(range.len());
    start..range.start
}

#[cold]
pub fn shrunk(_: Error) -> Error {
    Error::new(Kind::Tensor, "an array was detached or shrunk while a collective was using it")
}

impl Call {
    /// One of the task's buffers, held in place if it is heap memory.
    pub(super) fn buffer(&self, index: usize) -> Memory {
        match self.comm.with_buffers(|buffers| self.comm.heap.block_holding(buffers[index])) {
            Some((block, start)) => {
                self.team.exposed.borrow_mut().push(block.clone());
                Memory::Heap(block, start)
            }
            None => Memory::Lent(index),
        }
    }

    #[inline]
    pub(super) fn with<R>(
        &self,
        memory: &Memory,
        range: &Range<usize>,
        user: impl FnOnce(Span<'_>) -> Result<R>,
    ) -> Result<R> {
        self.comm.with_buffers(|buffers| {
            let span = match memory {
                Memory::Lent(index) => buffers[*index].slice(range.start, range.len()),
                Memory::Heap(block, start) => block.span().slice(start + range.start, range.len()),
                Memory::Scratch(block, first) => block.span().slice(range.start.wrapping_sub(*first), range.len()),
            };
            user(span.map_err(shrunk)?)
        })
    }

    /// Copies `range` of the source to `at` in the target.
    pub(super) fn copy_now(&self, source: &Memory, range: &Range<usize>, target: &Memory, at: usize) -> Result<()> {
        self.with(source, range, |from| self.with(target, &(at..at + range.len()), |to| to.copy_from(from)))
    }

    /// As `copy_now`, with pauses.
    pub(super) async fn copy(&self, source: &Memory, range: Range<usize>, target: &Memory, at: usize) -> Result<()> {
        for chunk in chunks(range.clone(), CHUNK) {
            self.copy_now(source, &chunk, target, at + chunk.start - range.start)?;
            self.pace(chunk.len()).await;
        }
        Ok(())
    }

    /// Memory that a local peer has named.
    pub(super) fn local_peers_memory(&self, pe: u32, offset: usize, len: usize) -> Result<Span<'_>> {
        let span = self.comm.host.mapped(pe).and_then(|local_peer| local_peer.heap.span().slice(offset, len).ok());
        span.filter(|_| offset >= self.comm.heap.blocks_start()).ok_or_else(|| corrupt(pe))
    }

    /// At least `bytes`, until the task ends.
    pub(super) fn scratch(&self, bytes: usize) -> Result<Arc<Block>> {
        let mut spare = self.team.collectives.spare_scratch.borrow_mut();
        let block = match spare.iter().rposition(|block| block.span().len() >= bytes) {
            Some(index) => spare.remove(index),
            None => self.comm.heap.allocate_scratch(bytes.next_power_of_two())?,
        };
        self.team.scratch.borrow_mut().push(block.clone());
        Ok(block)
    }

    /// Only for a task that succeeded: after a failure, local peers may still be at work on this memory.
    #[inline]
    pub(super) fn reclaim_memory(&self) {
        self.team.exposed.borrow_mut().clear();
        let mut used = self.team.scratch.borrow_mut();
        if !used.is_empty() {
            let mut spare = self.team.collectives.spare_scratch.borrow_mut();
            spare.append(&mut used);
            spare.sort_by_key(|block| std::cmp::Reverse(block.span().len()));
            spare.truncate(SPARE_BLOCKS);
        }
    }
}
