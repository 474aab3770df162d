//! A single-producer, single-consumer ring buffer of frames, in zero-filled shared memory.
//!
//! A frame takes one slot, which is a cache line: a stamp with the length, the tag, and the body if it is short. So a
//! small frame costs the reader one cache miss. Longer bodies lie in a ring of bytes after the slots. The reader
//! publishes how much it has consumed, which is the writer's credit.
//!
//! Both ends keep all their state in the ring, because `src/runtime/ring.ts` takes turns with them on the message
//! channel. Every shared word is a u32, the widest for which JavaScript has cheap atomics.

use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};

use phyllo_kernels::span::{ConstSpan, Span};

use crate::transport::frame::{MAX_BODY, Tag};
use crate::{Result, bail};

pub const LINE: usize = 64;
const SLOTS: u32 = 256;
// A slot's first word has the body's length in its low bits, and the stamp above them.
const LENGTH_BITS: u32 = 17;
const TAG_AT: usize = 4;
const BODY_AT: usize = TAG_AT + size_of::<[u32; 3]>();

// The byte offsets of the cursors. Each end has two cache lines to itself, as processors fetch lines in pairs.
pub const CONSUMED_AT: usize = 0;
const WRITTEN_AT: usize = 2 * LINE;
/// The writer's copy of the consumed cursor, which it refreshes only when the ring seems full.
const CREDIT_AT: usize = WRITTEN_AT + 8;
pub const SLOTS_AT: usize = 4 * LINE;

phyllo_kernels::typescript_constants!(
    "ring",
    CONSUMED_AT,
    WRITTEN_AT,
    CREDIT_AT,
    SLOTS_AT,
    SLOTS,
    LINE,
    BODY_AT,
    LENGTH_BITS
);

/// What a ring lies in: shared memory, or loom's model of it in the tests.
pub trait RingMemory: Copy {
    /// A power of two.
    const SLOTS: u32;
    fn bytes(self) -> usize;
    fn load_word(self, offset: usize, order: Ordering) -> u32;
    fn store_word(self, offset: usize, value: u32, order: Ordering);
    fn write_bytes(self, offset: usize, source: ConstSpan<'_>) -> Result<()>;
}

impl RingMemory for Span<'_> {
    const SLOTS: u32 = SLOTS;

    #[inline]
    fn bytes(self) -> usize {
        self.len()
    }

    #[inline(always)]
    fn load_word(self, offset: usize, order: Ordering) -> u32 {
        self.word(offset).load(order)
    }

    #[inline(always)]
    fn store_word(self, offset: usize, value: u32, order: Ordering) {
        self.word(offset).store(value, order);
    }

    #[inline]
    fn write_bytes(self, offset: usize, source: ConstSpan<'_>) -> Result<()> {
        self.write(offset, source)
    }
}

/// How many slots, and how many bytes of long bodies, have passed. Both counts wrap.
#[derive(Clone, Copy)]
struct Cursor {
    slots: u32,
    bytes: u32,
}

impl Cursor {
    /// Marks the next slot as filled. It differs from the slot's stamp of one lap before, and in the first lap from 0.
    #[inline]
    fn stamp(self) -> u32 {
        self.slots.wrapping_add(1) << LENGTH_BITS
    }
}

/// The frame at the head of a ring. Its body stays as it is until `consume`.
#[derive(Clone, Copy)]
pub struct Head {
    pub tag: Tag,
    /// The body's byte offset in the ring's memory.
    pub body_at: usize,
    pub len: usize,
    after: Cursor,
}

/// The memory past `BODIES_AT` has a length that is a power of two, and at least twice the longest body.
#[derive(Clone, Copy)]
pub struct Ring<M>(pub M);

impl<M: RingMemory> Ring<M> {
    pub const BODIES_AT: usize = SLOTS_AT + M::SLOTS as usize * LINE;

    /// False, with nothing written, while the ring is full.
    #[inline]
    pub fn try_push(self, tag: Tag, body: ConstSpan<'_>) -> Result<bool> {
        let at = self.load(WRITTEN_AT, Relaxed);
        let (body_at, after) = self.place(at, body.len());
        let fits = |consumed: Cursor| {
            after.slots.wrapping_sub(consumed.slots) <= M::SLOTS
                && after.bytes.wrapping_sub(consumed.bytes) as usize <= self.capacity()
        };
        if !fits(self.load(CREDIT_AT, Relaxed)) {
            // The two words may be of different ages, but each alone is a lower bound on what is free.
            let consumed = self.load(CONSUMED_AT, Acquire);
            self.store(CREDIT_AT, consumed, Relaxed);
            if !fits(consumed) {
                return Ok(false);
            }
        }
        self.0.write_bytes(body_at, body)?;
        for (index, word) in tag.to_words().into_iter().enumerate() {
            self.0.store_word(Self::slot(at) + TAG_AT + 4 * index, word, Relaxed);
        }
        self.0.store_word(Self::slot(at), at.stamp() | body.len() as u32, Release);
        self.store(WRITTEN_AT, after, Relaxed);
        Ok(true)
    }

    #[inline]
    pub fn has_frame(self) -> bool {
        self.next_length().is_some()
    }

    #[inline]
    pub fn peek(self) -> Result<Option<Head>> {
        let Some((at, len)) = self.next_length() else { return Ok(None) };
        if len > MAX_BODY {
            bail!(Communication, "a corrupt frame claims {len} bytes");
        }
        let tag = std::array::from_fn(|index| self.0.load_word(Self::slot(at) + TAG_AT + 4 * index, Relaxed));
        let (body_at, after) = self.place(at, len);
        Ok(Some(Head { tag: Tag::from_words(tag), body_at, len, after }))
    }

    /// Gives the frame's slot and bytes back to the writer.
    #[inline]
    pub fn consume(self, head: Head) {
        self.store(CONSUMED_AT, head.after, Release);
    }

    /// The reader's cursor and the length of the frame there, if the writer has stamped one.
    #[inline]
    fn next_length(self) -> Option<(Cursor, usize)> {
        let at = self.load(CONSUMED_AT, Relaxed);
        let len = self.0.load_word(Self::slot(at), Acquire) ^ at.stamp();
        (len >> LENGTH_BITS == 0).then_some((at, len as usize))
    }

    /// The offset of a body that is written at `at`, and the cursor after it. A body never wraps around.
    #[inline]
    fn place(self, at: Cursor, len: usize) -> (usize, Cursor) {
        let slots = at.slots.wrapping_add(1);
        if len <= LINE - BODY_AT {
            return (Self::slot(at) + BODY_AT, Cursor { slots, ..at });
        }
        let (capacity, position) = (self.capacity(), at.bytes as usize & (self.capacity() - LINE));
        let (start, skipped) = if position + len > capacity { (0, capacity - position) } else { (position, 0) };
        let bytes = at.bytes.wrapping_add((skipped + len.next_multiple_of(LINE)) as u32);
        (Self::BODIES_AT + start, Cursor { slots, bytes })
    }

    #[inline]
    fn slot(at: Cursor) -> usize {
        SLOTS_AT + (at.slots % M::SLOTS) as usize * LINE
    }

    #[inline]
    fn capacity(self) -> usize {
        self.0.bytes() - Self::BODIES_AT
    }

    #[inline(always)]
    fn load(self, offset: usize, order: Ordering) -> Cursor {
        Cursor { slots: self.0.load_word(offset, order), bytes: self.0.load_word(offset + 4, order) }
    }

    #[inline(always)]
    fn store(self, offset: usize, cursor: Cursor, order: Ordering) {
        self.0.store_word(offset + 4, cursor.bytes, order);
        self.0.store_word(offset, cursor.slots, order);
    }
}
