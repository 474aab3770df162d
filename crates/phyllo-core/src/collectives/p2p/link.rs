//! What the protocols of a transfer have in common: the team's frames, its scratch, and the two buffers.

use std::rc::Rc;
use std::sync::Arc;

use phyllo_fabric::RemoteKey;
use phyllo_kernels::span::{ConstSpan, Span};

use super::buffer::Buffer;
use super::interface::Landing;
use super::scratch::Scratch;
use crate::Result;
use crate::collectives::check::corrupt;
use crate::comm::{Comm, port};
use crate::memory::heap::Block;
use crate::transport::Tag;

/// A team's frames from one PE wait in a queue for each of these.
#[derive(Clone, Copy)]
pub enum Stream {
    /// Eager messages.
    Messages,
    /// Pieces of a flow that goes as frames.
    Pieces,
    /// Lets a sender send more pieces, or reuse memory that the receiver has read.
    Credits,
    /// Where in its heap a local sender has bytes to read.
    ReadyToSend,
    /// Where a remote sender may write a piece.
    ClearToSend,
    /// Says that a piece has been written, on a provider whose writes do not say so themselves.
    Written,
}

/// One team's use of the command queues and the heap.
pub struct Link {
    pub comm: Rc<Comm>,
    pub context: u64,
    pub scratch: Scratch,
}

impl Link {
    #[inline]
    pub fn tag(&self, stream: Stream) -> Tag {
        Tag { port: port::MAILBOX, context: self.context, step: stream as u32 }
    }

    #[inline]
    pub fn post<'a>(&self, pe: u32, stream: Stream, body: impl Into<ConstSpan<'a>>) -> Result<()> {
        self.comm.post(pe, self.tag(stream), body)
    }

    pub fn take(&self, pe: u32, stream: Stream) -> Option<Vec<u8>> {
        self.comm.queues().mailbox.take(pe, self.tag(stream))
    }

    pub fn take_scratch(&self, bytes: usize) -> Result<Arc<Block>> {
        self.scratch.take(&self.comm.heap, bytes)
    }

    /// The offset came in a frame, so it is checked: it must not reach the rings or the control words.
    pub fn peer_memory(&self, pe: u32, offset: usize, len: usize) -> Result<Span<'_>> {
        let span = self.comm.host.mapped(pe).and_then(|peer| peer.heap.span().slice(offset, len).ok());
        span.filter(|_| offset >= self.comm.heap.blocks_start()).ok_or_else(|| corrupt(pe))
    }

    /// Opens a block to remote writes. None past the limit on locked memory.
    pub fn expose(&self, block: &Block) -> Result<Option<RemoteKey>> {
        Ok(self.comm.queues().fabric()?.expose(block).ok())
    }
}

/// What all flows of one transfer work on. The fields are those of `Transfer`.
pub struct Ends<'a> {
    pub link: &'a Link,
    pub source: &'a Buffer<'a>,
    pub target: &'a Buffer<'a>,
    pub landing: Landing,
    pub senders: usize,
}

impl Ends<'_> {
    pub fn land<'a>(&self, at: usize, bytes: impl Into<ConstSpan<'a>>) -> Result<()> {
        self.landing.apply(self.target, at, bytes.into())
    }
}
