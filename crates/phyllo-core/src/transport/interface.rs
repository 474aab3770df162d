//! What both transports do.

use std::os::fd::RawFd;

use phyllo_kernels::span::ConstSpan;

use super::frame::{Frame, Tag, VirtualChannel};
use crate::Result;

/// What to sleep on while a transport has nothing to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitOn {
    /// Do not sleep: work has just arrived.
    Nothing,
    /// Nothing signals new work, so poll at intervals.
    Timer,
    /// This descriptor becomes readable.
    Descriptor(RawFd),
    /// A sender rings this PE's doorbell.
    Doorbell,
}

/// Reliable frames, in order for each peer and virtual channel. An error from any method is the end of the job.
pub trait Transport: Send {
    /// False, with nothing sent, while the virtual channel has no credit. The body has at most `MAX_BODY` bytes.
    fn try_send(&mut self, pe: u32, channel: VirtualChannel, tag: Tag, body: ConstSpan<'_>) -> Result<bool>;

    /// Lends the next frame of the native channel, fairly among the senders. A sender whose last frame is still on
    /// loan is passed over. Call it until it gives None: only then have all messages and credits been taken in.
    fn receive(&mut self) -> Result<Option<Frame>>;

    /// Ends a loan, and returns the frame's credit to its sender.
    fn release(&mut self, frame: Frame) -> Result<()>;

    fn has_messages(&mut self) -> bool;

    /// Shows `accept` the frames of the message channel, fairly among their senders, until it declines one.
    fn take_messages(&mut self, accept: &mut dyn FnMut(u32, &[u8]) -> bool) -> Result<()>;

    /// Call this just before each sleep.
    fn prepare_wait(&mut self) -> Result<WaitOn>;
}
