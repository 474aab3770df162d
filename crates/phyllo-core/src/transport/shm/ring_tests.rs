//! The ring against a queue, against corrupt memory, and under loom's model of weak memory.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{self, Relaxed};

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU32;
use phyllo_kernels::span::{ConstSpan, Span};
use proptest::prelude::*;

use super::ring::{CONSUMED_AT, LINE, Ring, RingMemory, SLOTS_AT};
use crate::Result;
use crate::transport::frame::{MAX_BODY, Tag};

fn memory() -> Vec<u64> {
    vec![0; (Ring::<Span>::BODIES_AT + 2 * MAX_BODY) / 8]
}

fn push(ring: Ring<impl RingMemory>, step: u32, body: &[u8]) -> bool {
    ring.try_push(Tag { step, ..Tag::default() }, body.into()).unwrap()
}

trait Readable: RingMemory {
    fn copy(self, offset: usize, len: usize) -> Vec<u8>;
}

impl Readable for Span<'_> {
    fn copy(self, offset: usize, len: usize) -> Vec<u8> {
        self.slice(offset, len).unwrap().to_vec()
    }
}

fn take(ring: Ring<impl Readable>) -> Option<(u32, Vec<u8>)> {
    let head = ring.peek().unwrap()?;
    let body = ring.0.copy(head.body_at, head.len);
    ring.consume(head);
    Some((head.tag.step, body))
}

#[test]
fn stamps_stay_distinct_when_they_wrap() {
    let mut memory = memory();
    let ring = Ring(Span::of(&mut memory));
    for step in 0..70_000 {
        assert_eq!(take(ring), None);
        assert!(push(ring, step, &[]));
        assert_eq!(take(ring), Some((step, vec![])));
    }
}

#[test]
fn a_writer_stops_when_the_slots_are_full() {
    let mut memory = memory();
    let ring = Ring(Span::of(&mut memory));
    assert_eq!((0..1000).filter(|_| push(ring, 0, &[1])).count(), Span::SLOTS as usize);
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
        for (step, length) in (0..).zip(steps) {
            let Some(length) = length else {
                prop_assert!(take(ring) == model.pop_front());
                continue;
            };
            let body = vec![step as u8; length];
            if push(ring, step, &body) {
                model.push_back((step, body));
            } else {
                prop_assert!(!model.is_empty(), "an empty ring takes any frame");
            }
        }
    }

    #[test]
    fn fuzzed_slots_and_cursors_give_an_error_or_an_aligned_frame_within_the_ring(
        cursors: [u32; 6], lengths in prop::collection::vec(prop_oneof![0..100u32, 0..1u32 << 17, any::<u32>()], 1..8)
    ) {
        let mut memory = memory();
        let ring = Ring(Span::of(&mut memory));
        ring.0.write(CONSUMED_AT, bytemuck::cast_slice::<_, u8>(&cursors[..2])).unwrap();
        ring.0.write(2 * LINE, bytemuck::cast_slice::<_, u8>(&cursors[2..])).unwrap();
        push(ring, 0, &[1; 100]);
        for length in lengths {
            let count = ring.0.load_word(CONSUMED_AT, Relaxed);
            let slot = SLOTS_AT + (count % Span::SLOTS) as usize * LINE;
            ring.0.store_word(slot, (count.wrapping_add(1) << 17) ^ length, Relaxed);
            match ring.peek() {
                Ok(Some(head)) => {
                    prop_assert!(head.len == length as usize && head.len <= MAX_BODY && head.body_at % 8 == 0);
                    prop_assert!(head.body_at >= SLOTS_AT && head.body_at + head.len <= ring.0.len());
                    ring.consume(head);
                }
                Ok(None) => prop_assert!(length >= 1 << 17),
                Err(_) => prop_assert!(length as usize > MAX_BODY),
            }
        }
    }
}

/// Makes the accesses with this ordering to the word at this offset `Relaxed`. `SLOTS_AT` stands for every stamp.
type Weakening = Option<(Ordering, usize)>;

/// A ring of `SLOTS` slots and two lines for bodies. loom fails if accesses to a line of data are not ordered.
struct Model<const SLOTS: u32> {
    words: Vec<AtomicU32>,
    lines: Vec<UnsafeCell<[u8; LINE]>>,
    weakening: Weakening,
}

// SAFETY: loom runs one thread at a time, and checks every access to the cells.
unsafe impl<const SLOTS: u32> Sync for Model<SLOTS> {}

impl<const SLOTS: u32> Model<SLOTS> {
    const LINES: usize = SLOTS_AT / LINE + SLOTS as usize + 2;

    fn new(weakening: Weakening) -> Self {
        let words = (0..4 * Self::LINES).map(|_| AtomicU32::new(0)).collect();
        Model { words, lines: (0..Self::LINES).map(|_| UnsafeCell::new([0; LINE])).collect(), weakening }
    }

    /// The ring's words all lie in the first 16 bytes of a line.
    fn word(&self, offset: usize, order: Ordering) -> (&AtomicU32, Ordering) {
        let is_weakened = self.weakening == Some((order, offset.min(SLOTS_AT)));
        (&self.words[4 * (offset / LINE) + offset % LINE / 4], if is_weakened { Relaxed } else { order })
    }
}

impl<const SLOTS: u32> RingMemory for &Model<SLOTS> {
    const SLOTS: u32 = SLOTS;

    fn bytes(self) -> usize {
        self.lines.len() * LINE
    }

    fn load_word(self, offset: usize, order: Ordering) -> u32 {
        let (word, order) = self.word(offset, order);
        word.load(order)
    }

    fn store_word(self, offset: usize, value: u32, order: Ordering) {
        let (word, order) = self.word(offset, order);
        word.store(value, order);
    }

    fn write_bytes(self, offset: usize, source: ConstSpan<'_>) -> Result<()> {
        // SAFETY: loom checks that no other access is concurrent.
        self.lines[offset / LINE].with_mut(|line| Span::of(unsafe { &mut *line }).write(offset % LINE, source))
    }
}

impl<const SLOTS: u32> Readable for &Model<SLOTS> {
    fn copy(self, offset: usize, len: usize) -> Vec<u8> {
        // SAFETY: loom checks that no write is concurrent.
        self.lines[offset / LINE].with(|line| unsafe { *line })[offset % LINE..][..len].to_vec()
    }
}

/// Explores every execution in which a writer pushes frames of these lengths while a reader takes them. Neither end
/// spins: each stops when it would have to wait, and the reader takes what is left at the end.
fn explore<const SLOTS: u32>(lengths: [usize; 3], weakening: Weakening) {
    loom::model(move || {
        let frames = (0..).zip(lengths).map(|(step, length)| (step, vec![step as u8 + 1; length]));
        let (frames, model) = (Vec::from_iter(frames), std::sync::Arc::new(Model::<SLOTS>::new(weakening)));
        let (to_send, shared) = (frames.clone(), model.clone());
        let writer = loom::thread::spawn(move || {
            to_send.iter().take_while(|(step, body)| push(Ring(&*shared), *step, body)).count()
        });
        let mut taken = Vec::from_iter(std::iter::from_fn(|| take(Ring(&*model))));
        let sent = writer.join().unwrap();
        taken.extend(std::iter::from_fn(|| take(Ring(&*model))));
        assert!(sent >= 2 && taken == frames[..sent]);
    });
}

/// The third frame waits for the first one's slot.
fn reuse_a_slot(weakening: Weakening) {
    explore::<2>([8, 48, 8], weakening);
}

/// The third frame has a free slot, but waits for the first one's line in the ring of bodies.
fn reuse_a_line(weakening: Weakening) {
    explore::<4>([LINE, 49, LINE], weakening);
}

#[test]
fn no_execution_races_or_loses_a_frame() {
    reuse_a_slot(None);
    reuse_a_line(None);
    explore::<2>([LINE, 8, LINE], None);
}

#[test]
fn the_model_finds_a_race_if_any_ordering_is_weakened() {
    let runs: [(fn(Weakening), _); 3] =
        [(reuse_a_slot, SLOTS_AT), (reuse_a_slot, CONSUMED_AT), (reuse_a_line, CONSUMED_AT + 4)];
    for (run, offset) in runs {
        for order in [Ordering::Acquire, Ordering::Release] {
            let panic = std::panic::catch_unwind(|| run(Some((order, offset)))).unwrap_err();
            assert!(panic.downcast_ref::<String>().unwrap().contains("Causality violation"), "{order:?} at {offset}");
        }
    }
}
