//! How frames get from one PE to another.

pub mod ofi;
pub mod shm;

use std::os::fd::RawFd;

use crate::Result;
use phyllo_kernels::span::ConstSpan;

/// The most bytes that one frame carries.
pub const MAX_BODY: usize = 64 << 10;

/// Each virtual channel has its own credits and its own order, so a full one never holds up the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VirtualChannel {
    /// Served by native code, whatever JavaScript is doing.
    Native,
    /// Batches of active messages, whose credits return when JavaScript takes them.
    Messages,
}

/// Says who a frame of the native channel is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tag {
    /// A code from `queues::port`.
    pub port: u8,
    /// A team's or a request's number, below 2⁵⁶.
    pub context: u64,
    pub step: u32,
}

impl Tag {
    pub const BYTES: usize = 12;

    #[inline]
    pub fn to_bytes(self) -> [u8; Tag::BYTES] {
        let mut bytes = [0; Tag::BYTES];
        bytes[..4].copy_from_slice(&self.step.to_le_bytes());
        bytes[4..].copy_from_slice(&(self.context << 8 | u64::from(self.port)).to_le_bytes());
        bytes
    }

    #[inline]
    pub fn from_bytes(bytes: [u8; Tag::BYTES]) -> Tag {
        let [a, b, c, d, rest @ ..] = bytes;
        let word = u64::from_le_bytes(rest);
        Tag { port: word as u8, context: word >> 8, step: u32::from_le_bytes([a, b, c, d]) }
    }
}

/// How the progress thread may wait for a transport that has nothing to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rest {
    /// Work has just arrived: poll again.
    NotYet,
    /// Nothing signals new work: poll at intervals.
    Poll,
    /// Sleep until this descriptor is readable.
    Descriptor(RawFd),
    /// Sleep until this PE's doorbell rings.
    Doorbell,
}

/// Takes a frame's source, tag and body.
pub type Deliver<'a> = &'a mut dyn FnMut(u32, Tag, &[u8]) -> Result<()>;

/// Reliable frames, in order for each peer and virtual channel. Bodies are lent aligned to 8 bytes.
/// An error from any method is the end of the job.
pub trait Transport: Send {
    /// False, with nothing sent, while the virtual channel has no credit.
    fn try_send<'b>(
        &mut self,
        pe: u32,
        channel: VirtualChannel,
        tag: Tag,
        body: impl Into<ConstSpan<'b>>,
    ) -> Result<bool>;

    /// Delivers frames of the native channel. True if anything happened that a task could be waiting for.
    fn poll(&mut self, deliver: Deliver<'_>) -> Result<bool>;

    fn has_messages(&mut self) -> bool;

    /// Offers batches of messages, fairly among their senders, until `accept` declines one.
    fn take_messages(&mut self, accept: &mut dyn FnMut(u32, &[u8]) -> bool) -> Result<()>;

    /// Called just before the progress thread sleeps.
    fn rest(&mut self) -> Result<Rest>;
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn tags_round_trip(port: u8, context in 0..1u64 << 56, step: u32) {
            let tag = Tag { port, context, step };
            prop_assert_eq!(Tag::from_bytes(tag.to_bytes()), tag);
        }
    }
}
