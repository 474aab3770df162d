//! A single-producer, single-consumer queue of frames in zero-filled shared memory.
//!
//! A frame takes one cache line: a stamp, the tag, and the body if it is short, so that a small frame
//! costs the reader one cache miss. Longer bodies lie in a byte ring beside the slots. The reader
//! publishes what it has consumed, which is the writer's credit.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::span::Span;
use crate::transport::{MAX_BODY, Tag};
use crate::{Result, bail};

const LINE: usize = 64;
const SLOTS: u32 = 256;
const BODY_AT: usize = 4 + Tag::BYTES;
const INLINE: usize = LINE - BODY_AT;
const LENGTH_BITS: u32 = 17;
/// The credit word has two lines to itself, as processors fetch lines in pairs.
const SLOTS_AT: usize = 2 * LINE;
pub const BYTES_AT: usize = SLOTS_AT + SLOTS as usize * LINE;

/// Counts of what has passed, which wrap. Each end of a ring keeps one.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    slots: u32,
    bytes: u32,
}

impl Cursor {
    #[inline]
    fn slot(self, ring: Span<'_>) -> Result<Span<'_>> {
        ring.slice(SLOTS_AT + (self.slots % SLOTS) as usize * LINE, LINE)
    }

    /// Differs from the zeros of a new ring, and from what the slot held a lap ago.
    #[inline]
    fn stamp(self) -> u32 {
        self.slots.wrapping_add(1) << LENGTH_BITS
    }

    /// Where the next body lies, and the cursor after it. A body never wraps around.
    #[inline]
    fn place(self, ring: Span<'_>, len: usize) -> Result<(Span<'_>, Cursor)> {
        let slots = self.slots.wrapping_add(1);
        if len <= INLINE {
            return Ok((self.slot(ring)?.slice(BODY_AT, len)?, Cursor { slots, ..self }));
        }
        let capacity = ring.len() - BYTES_AT;
        let position = self.bytes as usize & (capacity - 1);
        let (start, skipped) = if position + len > capacity { (0, capacity - position) } else { (position, 0) };
        let bytes = self.bytes.wrapping_add((skipped + len.next_multiple_of(LINE)) as u32);
        Ok((ring.slice(BYTES_AT + start, len)?, Cursor { slots, bytes }))
    }
}

/// The ring's bytes past `BYTES_AT` number a power of two, at least twice `MAX_BODY`.
#[derive(Clone, Copy, Default)]
pub struct Writer {
    written: Cursor,
    consumed: Cursor,
}

impl Writer {
    #[inline]
    pub fn try_push(&mut self, ring: Span<'_>, tag: Tag, body: &[u8]) -> Result<bool> {
        let (place, next) = self.written.place(ring, body.len())?;
        let fits = |consumed: Cursor| {
            next.slots.wrapping_sub(consumed.slots) <= SLOTS
                && next.bytes.wrapping_sub(consumed.bytes) as usize <= ring.len() - BYTES_AT
        };
        if !fits(self.consumed) {
            let credit = ring.atom::<AtomicU64>(0)?.load(Acquire);
            self.consumed = Cursor { slots: credit as u32, bytes: (credit >> 32) as u32 };
            if !fits(self.consumed) {
                return Ok(false);
            }
        }
        let slot = self.written.slot(ring)?;
        place.write(0, body)?;
        slot.write(4, &tag.to_bytes())?;
        slot.atom::<AtomicU32>(0)?.store(self.written.stamp() | body.len() as u32, Release);
        self.written = next;
        Ok(true)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Reader {
    consumed: Cursor,
}

impl Reader {
    /// The length of the next frame, if one is there.
    #[inline]
    pub fn peek(&self, ring: Span<'_>) -> Result<Option<usize>> {
        let header = self.consumed.slot(ring)?.atom::<AtomicU32>(0)?.load(Acquire);
        let len = header ^ self.consumed.stamp();
        // A stamp of zero, which recurs, follows a lap that overwrote the ring's first zeros.
        Ok((len >> LENGTH_BITS == 0).then_some(len as usize))
    }

    /// Offers the next frame to `take`, and consumes it if that returns true.
    #[inline]
    pub fn pop(&mut self, ring: Span<'_>, take: impl FnOnce(Tag, &[u8]) -> Result<bool>) -> Result<bool> {
        let Some(len) = self.peek(ring)? else { return Ok(false) };
        if len > MAX_BODY {
            bail!(Communication, "a corrupt frame claims {len} bytes");
        }
        let mut tag = [0; Tag::BYTES];
        self.consumed.slot(ring)?.read(4, &mut tag)?;
        let (body, next) = self.consumed.place(ring, len)?;
        if !body.with_bytes(|body| take(Tag::from_bytes(tag), body))? {
            return Ok(false);
        }
        self.consumed = next;
        ring.atom::<AtomicU64>(0)?.store(u64::from(next.bytes) << 32 | u64::from(next.slots), Release);
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;

    use super::*;

    fn memory() -> Vec<u64> {
        vec![0; (BYTES_AT + 2 * MAX_BODY) / 8]
    }

    fn take(reader: &mut Reader, ring: Span<'_>) -> Option<(u32, Vec<u8>)> {
        let mut frame = None;
        reader.pop(ring, |tag, body| Ok(frame.replace((tag.step, body.to_vec())).is_none())).unwrap();
        frame
    }

    #[test]
    fn stamps_stay_distinct_when_they_wrap() {
        let mut memory = memory();
        let (ring, mut writer, mut reader) = (Span::of(&mut memory), Writer::default(), Reader::default());
        for step in 0..70_000 {
            assert_eq!(take(&mut reader, ring), None);
            assert!(writer.try_push(ring, Tag { step, ..Tag::default() }, &[]).unwrap());
            assert_eq!(take(&mut reader, ring), Some((step, vec![])));
        }
    }

    #[test]
    fn a_writer_stops_when_the_slots_are_full() {
        let mut memory = memory();
        let (ring, mut writer) = (Span::of(&mut memory), Writer::default());
        assert_eq!((0..1000).filter(|_| writer.try_push(ring, Tag::default(), &[1]).unwrap()).count(), SLOTS as usize);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn frames_arrive_whole_and_in_order(
            steps in prop::collection::vec(prop::option::weighted(0.6, prop_oneof![0..100usize, 0..=MAX_BODY]), 0..200)
        ) {
            let mut memory = memory();
            let (ring, mut writer, mut reader) = (Span::of(&mut memory), Writer::default(), Reader::default());
            let mut model = VecDeque::new();
            for (step, push) in (0..).zip(steps) {
                let Some(len) = push else {
                    prop_assert!(take(&mut reader, ring) == model.pop_front());
                    continue;
                };
                let body = vec![step as u8; len];
                if writer.try_push(ring, Tag { step, ..Tag::default() }, &body).unwrap() {
                    model.push_back((step, body));
                } else {
                    prop_assert!(!model.is_empty(), "an empty ring takes any frame");
                }
            }
        }

        #[test]
        fn a_corrupt_header_gives_an_error_or_a_frame_within_the_ring(len in 0..1u32 << LENGTH_BITS) {
            let mut memory = memory();
            let ring = Span::of(&mut memory);
            ring.write(SLOTS_AT, &(Cursor::default().stamp() | len).to_ne_bytes()).unwrap();
            let popped = Reader::default().pop(ring, |_, body| Ok(body.len() == len as usize));
            prop_assert_eq!(popped.ok(), (len as usize <= MAX_BODY).then_some(true));
        }
    }
}
