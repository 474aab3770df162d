//! A single-producer, single-consumer queue of frames in zero-filled shared memory.
//!
//! A frame takes one cache line: a stamp, the tag, and the body if it is short, so that a small frame
//! costs the reader one cache miss. Longer bodies lie in a byte ring beside the slots. The reader
//! publishes what it has consumed, which is the writer's credit.
//!
//! Both ends keep their state in the ring, as `src/runtime/ring.ts` takes turns with them on the message channel.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::transport::{MAX_BODY, Tag};
use crate::{Result, bail};
use phyllo_kernels::span::{ConstSpan, Span};

const LINE: usize = 64;
const SLOTS: u32 = 256;
const BODY_AT: usize = 4 + Tag::BYTES;
const INLINE: usize = LINE - BODY_AT;
const LENGTH_BITS: u32 = 17;

// Each end has two lines to itself, as processors fetch lines in pairs.
const CONSUMED_AT: usize = 0;
const WRITTEN_AT: usize = 2 * LINE;
/// What the writer last saw consumed.
const CREDIT_AT: usize = WRITTEN_AT + 8;
const SLOTS_AT: usize = 4 * LINE;
pub const BYTES_AT: usize = SLOTS_AT + SLOTS as usize * LINE;

/// Counts of what has passed, which wrap.
#[derive(Clone, Copy, Default)]
struct Cursor {
    slots: u32,
    bytes: u32,
}

impl Cursor {
    #[inline]
    fn from_word(word: u64) -> Cursor {
        Cursor { slots: word as u32, bytes: (word >> 32) as u32 }
    }

    #[inline]
    fn to_word(self) -> u64 {
        u64::from(self.bytes) << 32 | u64::from(self.slots)
    }

    /// Differs from the zeros of a new ring, and from what the slot held a lap ago.
    #[inline]
    fn stamp(self) -> u32 {
        self.slots.wrapping_add(1) << LENGTH_BITS
    }
}

/// Its bytes past `BYTES_AT` number a power of two, at least twice `MAX_BODY`.
#[derive(Clone, Copy)]
pub struct Ring<'a>(pub Span<'a>);

impl<'a> Ring<'a> {
    #[inline]
    pub fn try_push<'b>(self, tag: Tag, body: impl Into<ConstSpan<'b>>) -> Result<bool> {
        let body = body.into();
        let (written, credit) = (self.word(WRITTEN_AT)?, self.word(CREDIT_AT)?);
        let at = Cursor::from_word(written.load(Relaxed));
        let (place, next) = self.place(at, body.len())?;
        let fits = || {
            let consumed = Cursor::from_word(credit.load(Relaxed));
            next.slots.wrapping_sub(consumed.slots) <= SLOTS
                && next.bytes.wrapping_sub(consumed.bytes) as usize <= self.0.len() - BYTES_AT
        };
        if !fits() {
            credit.store(self.word(CONSUMED_AT)?.load(Acquire), Relaxed);
            if !fits() {
                return Ok(false);
            }
        }
        let slot = self.slot(at)?;
        place.write(0, body)?;
        slot.write(4, &tag.to_bytes())?;
        slot.atom::<AtomicU32>(0)?.store(at.stamp() | body.len() as u32, Release);
        written.store(next.to_word(), Relaxed);
        Ok(true)
    }

    #[inline]
    pub fn has_frame(self) -> bool {
        matches!(self.next_frame(), Ok(Some(_)))
    }

    /// Offers the next frame to `take`, and consumes it if that returns true.
    #[inline]
    pub fn pop(self, take: impl FnOnce(Tag, &[u8]) -> Result<bool>) -> Result<bool> {
        let Some((at, len)) = self.next_frame()? else { return Ok(false) };
        if len > MAX_BODY {
            bail!(Communication, "a corrupt frame claims {len} bytes");
        }
        let mut tag = [0; Tag::BYTES];
        self.slot(at)?.read(4, &mut tag)?;
        let (body, next) = self.place(at, len)?;
        if !body.with_bytes(|body| take(Tag::from_bytes(tag), body))? {
            return Ok(false);
        }
        self.word(CONSUMED_AT)?.store(next.to_word(), Release);
        Ok(true)
    }

    /// Where it is, and its length.
    #[inline]
    fn next_frame(self) -> Result<Option<(Cursor, usize)>> {
        let at = Cursor::from_word(self.word(CONSUMED_AT)?.load(Relaxed));
        let len = self.slot(at)?.atom::<AtomicU32>(0)?.load(Acquire) ^ at.stamp();
        // A stamp of zero, which recurs, follows a lap that overwrote the ring's first zeros.
        Ok((len >> LENGTH_BITS == 0).then_some((at, len as usize)))
    }

    #[inline]
    fn word(self, offset: usize) -> Result<&'a AtomicU64> {
        self.0.atom(offset)
    }

    #[inline]
    fn slot(self, at: Cursor) -> Result<Span<'a>> {
        self.0.slice(SLOTS_AT + (at.slots % SLOTS) as usize * LINE, LINE)
    }

    /// Where the body lies, and the cursor after it. A body never wraps around.
    #[inline]
    fn place(self, at: Cursor, len: usize) -> Result<(Span<'a>, Cursor)> {
        let slots = at.slots.wrapping_add(1);
        if len <= INLINE {
            return Ok((self.slot(at)?.slice(BODY_AT, len)?, Cursor { slots, ..at }));
        }
        let capacity = self.0.len() - BYTES_AT;
        let position = at.bytes as usize & (capacity - 1);
        let (start, skipped) = if position + len > capacity { (0, capacity - position) } else { (position, 0) };
        let bytes = at.bytes.wrapping_add((skipped + len.next_multiple_of(LINE)) as u32);
        Ok((self.0.slice(BYTES_AT + start, len)?, Cursor { slots, bytes }))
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

    fn take(ring: Ring<'_>) -> Option<(u32, Vec<u8>)> {
        let mut frame = None;
        ring.pop(|tag, body| Ok(frame.replace((tag.step, body.to_vec())).is_none())).unwrap();
        frame
    }

    #[test]
    fn stamps_stay_distinct_when_they_wrap() {
        let mut memory = memory();
        let ring = Ring(Span::of(&mut memory));
        for step in 0..70_000 {
            assert_eq!(take(ring), None);
            assert!(ring.try_push(Tag { step, ..Tag::default() }, &[]).unwrap());
            assert_eq!(take(ring), Some((step, vec![])));
        }
    }

    #[test]
    fn a_writer_stops_when_the_slots_are_full() {
        let mut memory = memory();
        let ring = Ring(Span::of(&mut memory));
        assert_eq!((0..1000).filter(|_| ring.try_push(Tag::default(), &[1]).unwrap()).count(), SLOTS as usize);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn frames_arrive_whole_and_in_order(
            steps in prop::collection::vec(prop::option::weighted(0.6, prop_oneof![0..100usize, 0..=MAX_BODY]), 0..200)
        ) {
            let mut memory = memory();
            let ring = Ring(Span::of(&mut memory));
            let mut model = VecDeque::new();
            for (step, push) in (0..).zip(steps) {
                let Some(len) = push else {
                    prop_assert!(take(ring) == model.pop_front());
                    continue;
                };
                let body = vec![step as u8; len];
                if ring.try_push(Tag { step, ..Tag::default() }, &body).unwrap() {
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
            let popped = Ring(ring).pop(|_, body| Ok(body.len() == len as usize));
            prop_assert_eq!(popped.ok(), (len as usize <= MAX_BODY).then_some(true));
        }
    }
}
