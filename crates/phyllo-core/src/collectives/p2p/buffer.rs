//! The memory that a collective works on.

use std::ops::Range;
use std::sync::Arc;

use phyllo_kernels::span::Span;

use crate::comm::Comm;
use crate::memory::heap::{Block, Heap};
use crate::{Error, Kind, Result};

/// Owns arrays that may move or vanish whenever a task waits, and so lends each only for the length of a call.
pub trait Lender {
    fn lend(&self, index: usize, user: &mut dyn FnMut(Span<'_>) -> Result<()>) -> Result<()>;
}

/// Lends the buffers of the running task.
impl Lender for Comm {
    fn lend(&self, index: usize, user: &mut dyn FnMut(Span<'_>) -> Result<()>) -> Result<()> {
        self.with_buffers(|buffers| user(buffers[index]))
    }
}

#[derive(Clone)]
pub enum Buffer<'a> {
    /// Memory that the caller has borrowed for the whole collective.
    Borrowed(Span<'a>),
    /// One of a lender's arrays, by its index.
    Lent(&'a dyn Lender, usize),
    /// Heap memory, which local peers and RMA can reach. Byte `n` of the buffer is byte `origin + n` of the block,
    /// in wrapping arithmetic.
    Heap { block: Arc<Block>, origin: usize },
}

impl Buffer<'_> {
    /// A block that stands for the bytes of a longer buffer from `first` on.
    pub fn standing_in(block: &Arc<Block>, first: usize) -> Buffer<'static> {
        Buffer::Heap { block: block.clone(), origin: first.wrapping_neg() }
    }

    /// The block that holds byte `at`, and where in the block that is.
    pub fn in_block(&self, at: usize) -> Option<(&Block, usize)> {
        let Buffer::Heap { block, origin } = self else { return None };
        Some((block, origin.wrapping_add(at)))
    }

    /// Where in this PE's heap local peers find byte `at`, if they can.
    pub fn heap_offset(&self, at: usize) -> Option<usize> {
        self.in_block(at).map(|(block, offset)| block.offset().wrapping_add(offset))
    }

    /// The block of `heap` that holds the first `bytes`, if one does, and where in the block they start.
    pub fn find_in(&self, heap: &Heap, bytes: usize) -> Option<(Arc<Block>, usize)> {
        let mut found = None;
        let search = |span: Span<'_>| {
            found = heap.block_holding(span);
            Ok(())
        };
        self.with(&(0..bytes), search).ok().and(found)
    }

    #[inline]
    pub fn with(&self, range: &Range<usize>, mut user: impl FnMut(Span<'_>) -> Result<()>) -> Result<()> {
        let mut use_range = |span: Span<'_>, start| user(span.slice(start, range.len()).map_err(shrunk)?);
        match self {
            Buffer::Borrowed(span) => use_range(*span, range.start),
            Buffer::Lent(lender, index) => lender.lend(*index, &mut |span| use_range(span, range.start)),
            Buffer::Heap { block, origin } => use_range(block.span(), origin.wrapping_add(range.start)),
        }
    }

    /// Appends `range` of the buffer to a message.
    #[inline]
    pub fn append_to(&self, message: &mut Vec<u8>, range: &Range<usize>) -> Result<()> {
        self.with(range, |span| {
            span.append_to(message);
            Ok(())
        })
    }

    #[inline]
    pub fn write(&self, at: usize, bytes: &[u8]) -> Result<()> {
        self.with(&(at..at + bytes.len()), |target| target.write(0, bytes))
    }

    /// Copies `range` of `source` to byte `at` of this buffer, without yielding.
    pub fn copy_from(&self, at: usize, source: &Buffer<'_>, range: &Range<usize>) -> Result<()> {
        source.with(range, |from| self.with(&(at..at + range.len()), |to| to.copy_from(from)))
    }
}

#[cold]
fn shrunk(_: Error) -> Error {
    Error::new(Kind::Tensor, "an array was detached or shrunk while a collective was using it")
}
