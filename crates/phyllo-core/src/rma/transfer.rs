//! The description of one put or get.

use phyllo_kernels::span::{ConstSpan, Span};
use phyllo_kernels::strided::Shape;

use crate::Result;
use crate::comm::Comm;
use crate::memory::window::Part;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Put,
    Get,
}

/// The caller's memory: the source of a put, or the destination of a get.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    /// The task's first buffer, which JavaScript lends anew at each step.
    Lent,
    /// Private memory. A put has finished reading it when `Epoch::transfer` returns.
    Private(Span<'a>),
}

impl Origin<'_> {
    #[inline]
    pub fn with<R>(self, comm: &Comm, user: impl FnOnce(Span<'_>) -> R) -> R {
        match self {
            Origin::Lent => comm.with_buffers(|[lent, ..]| user(lent)),
            Origin::Private(span) => user(span),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Transfer<'a> {
    pub direction: Direction,
    pub origin: Origin<'a>,
    pub target: Part,
    /// In bytes.
    pub shape: Shape,
    /// The size of the elements that a racing access must never see torn, or 1. RDMA may tear any longer element.
    pub word: usize,
}

impl Transfer<'_> {
    /// Does the whole transfer, on the target's mapped memory.
    #[inline]
    pub(super) fn copy_mapped(&self, comm: &Comm, target: Span<'_>) -> Result<()> {
        self.origin.with(comm, |origin| match self.direction {
            Direction::Put => self.shape.copy(*origin, target, self.word),
            Direction::Get => self.shape.reversed().copy(*target, origin, self.word),
        })
    }

    /// Gathers a put's bytes from the origin.
    pub(super) fn pack(&self, comm: &Comm, packed: Span<'_>) -> Result<()> {
        self.origin.with(comm, |origin| self.shape.with_packed_target().copy(*origin, packed, 1))
    }

    /// Scatters a get's bytes to the origin.
    pub(super) fn unpack(&self, comm: &Comm, packed: ConstSpan<'_>) -> Result<()> {
        self.origin.with(comm, |origin| self.shape.with_packed_target().reversed().copy(packed, origin, 1))
    }
}
