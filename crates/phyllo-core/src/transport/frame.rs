//! The unit that a transport carries.

use std::ptr::NonNull;
use std::sync::Arc;

use phyllo_fabric::Registration;
use phyllo_kernels::span::ConstSpan;

use crate::memory::heap::Mapping;

/// The most bytes that one frame carries.
pub const MAX_BODY: usize = 64 << 10;

/// Each virtual channel has its own credits and its own order, so a full one never holds up the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VirtualChannel {
    /// Frames for native code, each with a tag.
    Native,
    /// Batches of active messages, for JavaScript.
    Messages,
}

/// Says whom a frame of the native channel is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tag {
    /// Which service takes the frame.
    pub port: u8,
    /// A team's or a request's number, below 2⁵⁶.
    pub context: u64,
    pub step: u32,
}

impl Tag {
    #[inline]
    pub fn to_words(self) -> [u32; 3] {
        let address = self.context << 8 | u64::from(self.port);
        [self.step, address as u32, (address >> 32) as u32]
    }

    #[inline]
    pub fn from_words([step, low, high]: [u32; 3]) -> Tag {
        Tag { port: low as u8, context: (u64::from(high) << 32 | u64::from(low)) >> 8, step }
    }
}

/// What keeps a frame's body alive.
pub(super) enum Storage {
    /// The heap that holds its ring.
    Ring { _heap: Arc<Mapping> },
    /// The receive buffer in which it arrived.
    Posted(Registration),
    /// A copy, in words so that it is aligned.
    Copy { _words: Vec<u64> },
}

/// A frame that has arrived, on loan from its transport. It borrows nothing, so it can be served without a lock.
pub struct Frame {
    pub source: u32,
    pub tag: Tag,
    body: NonNull<[u8]>,
    pub(super) storage: Storage,
}

// SAFETY: the body is read-only, and any thread may drop its storage.
unsafe impl Send for Frame {}

impl Frame {
    /// # Safety
    /// `storage` keeps `body` alive, and nothing writes to the body until the frame has been taken apart or dropped.
    #[inline]
    pub(super) unsafe fn in_place(source: u32, tag: Tag, body: ConstSpan<'_>, storage: Storage) -> Frame {
        Frame { source, tag, body: NonNull::slice_from_raw_parts(body.start(), body.len()), storage }
    }

    pub(super) fn copied(source: u32, tag: Tag, body: &[u8]) -> Frame {
        let mut words = vec![0u64; body.len().div_ceil(8)];
        let copy = &mut bytemuck::cast_slice_mut(&mut words)[..body.len()];
        copy.copy_from_slice(body);
        Frame { source, tag, body: copy.into(), storage: Storage::Copy { _words: words } }
    }

    /// Aligned to 8 bytes.
    #[inline]
    pub fn body(&self) -> &[u8] {
        // SAFETY: both constructors see to it that the body is alive and unchanged for as long as the frame.
        unsafe { self.body.as_ref() }
    }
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
            prop_assert_eq!(Tag::from_words(tag.to_words()), tag);
        }
    }
}
