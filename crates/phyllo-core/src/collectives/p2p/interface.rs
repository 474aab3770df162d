//! All that an algorithm needs of a transport.

use std::ops::Range;
use std::sync::Arc;

use phyllo_kernels::reduce::{Reduction, Side};
use phyllo_kernels::span::{ConstSpan, Span};

use super::buffer::Buffer;
use super::ranges::chunks;
use crate::Result;
use crate::memory::heap::Block;

/// A long copy or reduction goes in strides of this many bytes, between which the task may yield.
pub const STRIDE: usize = 256 << 10;

/// One member's connections to the others, whom it addresses by world PE. Between two members, messages arrive in
/// the order of their sending, and so do flows. A *step* is one operation, and ends with `end_step`.
pub trait P2p {
    /// Sends a message eagerly: it never waits for the receiver.
    fn send(&self, pe: u32, message: &[u8]) -> Result<()>;

    /// Lends the next message from `pe` to `read`, which must not communicate.
    fn receive(&self, pe: u32, read: impl FnMut(&[u8]) -> Result<()>) -> impl Future<Output = Result<()>>;

    /// Moves large data, with a bound on the memory in transit. A sender may have to wait for its receiver.
    fn transfer(&self, transfer: Transfer<'_>) -> impl Future<Output = Result<()>>;

    /// The buffer as `Buffer::Heap` if its first `bytes` lie in the heap, which then keeps them until the step ends.
    fn pin<'a>(&self, buffer: &Buffer<'a>, bytes: usize) -> Buffer<'a>;

    /// At least `bytes` of heap memory, until the step ends.
    fn scratch(&self, bytes: usize) -> Result<Arc<Block>>;

    /// The bytes at an offset in a local peer's heap, which that peer has named.
    fn peer_memory(&self, pe: u32, offset: usize, len: usize) -> Result<Span<'_>>;

    /// Counts local work, and yields to handlers and timers when the task has run for long.
    fn spend(&self, bytes: usize) -> impl Future<Output = ()>;

    /// Says that the step moves large data, and that every member has finished the step before.
    fn begin_large_step(&self);

    /// Only for a step that succeeded. After a failure, local peers may still be at work on this member's memory.
    fn end_step(&self);
}

/// A range of bytes to or from one PE. Flows of one PE are listed together, in the same order at both ends.
#[derive(Clone)]
pub struct Flow {
    pub pe: u32,
    pub range: Range<usize>,
}

/// What a receiver does with the bytes that arrive.
#[derive(Clone, Copy)]
pub enum Landing {
    Copy,
    /// Combines them into the target, which is the operand on the given side.
    Combine(Reduction, Side),
    /// As `Combine`, and promises that the next transfer sends the results on as they are.
    CombineAndForward(Reduction, Side),
}

impl Landing {
    pub fn apply(self, target: &Buffer<'_>, at: usize, bytes: ConstSpan<'_>) -> Result<()> {
        target.with(&(at..at + bytes.len()), |target| match self {
            Landing::Copy => target.copy_from(bytes),
            Landing::Combine(reduction, side) | Landing::CombineAndForward(reduction, side) => {
                reduction.absorb(target, side, bytes)
            }
        })
    }
}

/// Sends and receives that all run at once.
pub struct Transfer<'a> {
    pub source: &'a Buffer<'a>,
    pub sends: Vec<Flow>,
    pub target: &'a Buffer<'a>,
    pub receives: Vec<Flow>,
    pub landing: Landing,
    /// The most members that may send to one. It must be the same on all, as it divides the receiver's memory.
    pub senders: usize,
    /// A range of the source that this member keeps, and where in the target it goes.
    pub kept: (Range<usize>, usize),
}

impl<'a> Transfer<'a> {
    /// A plain copy, in which each member has one sender and keeps nothing.
    pub fn new(source: &'a Buffer<'a>, sends: Vec<Flow>, target: &'a Buffer<'a>, receives: Vec<Flow>) -> Self {
        Transfer { source, sends, target, receives, landing: Landing::Copy, senders: 1, kept: (0..0, 0) }
    }
}

/// Copies `range` of `source` to byte `at` of `target`, and yields now and then.
pub async fn copy(
    p2p: &impl P2p,
    source: &Buffer<'_>,
    range: Range<usize>,
    target: &Buffer<'_>,
    at: usize,
) -> Result<()> {
    for chunk in chunks(range.clone(), STRIDE) {
        target.copy_from(at + chunk.start - range.start, source, &chunk)?;
        p2p.spend(chunk.len()).await;
    }
    Ok(())
}
