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

fn take(ring: Ring<impl RingMemory>) -> Option<(u32, Vec<u8>)> {
    let head = ring.peek().unwrap()?;
    let mut body = vec![0; head.len];
    ring.0.read_bytes(head.body_at, &mut body).unwrap();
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

/// Makes the accesses of one kind to the words in one range `Relaxed`.
type Weakening = Option<(Ordering, usize)>;

/// A ring of two slots and two lines for bodies. loom fails if accesses to a line of data are not ordered.
struct Model {
    words: Vec<AtomicU32>,
    lines: Vec<UnsafeCell<[u8; LINE]>>,
    weakening: Weakening,
}

// SAFETY: loom runs one thread at a time, and checks every access to the cells.
unsafe impl Sync for Model {}

impl Model {
    const LINES: usize = SLOTS_AT / LINE + 4;

    fn new(weakening: Weakening) -> Model {
        let words = (0..4 * Model::LINES).map(|_| AtomicU32::new(0)).collect();
        Model { words, lines: (0..Model::LINES).map(|_| UnsafeCell::new([0; LINE])).collect(), weakening }
    }

    /// The ring's words all lie in the first 16 bytes of a line.
    fn word(&self, offset: usize, order: Ordering) -> (&AtomicU32, Ordering) {
        let is_weakened = self.weakening == Some((order, offset.min(SLOTS_AT)));
        (&self.words[4 * (offset / LINE) + offset % LINE / 4], if is_weakened { Relaxed } else { order })
    }
}

impl RingMemory for &Model {
    const SLOTS: u32 = 2;

    fn bytes(self) -> usize {
        Model::LINES * LINE
    }

    fn load_word(self, offset: usize, order: Ordering) -> u32 {
        let (word, order) = self.word(offset, order);
        word.load(order)
    }

    fn store_word(self, offset: usize, value: u32, order: Ordering) {
        let (word, order) = self.word(offset, order);
        word.store(value, order);
    }

    fn read_bytes(self, offset: usize, target: &mut [u8]) -> Result<()> {
        // SAFETY: loom checks that no write is concurrent.
        let line = self.lines[offset / LINE].with(|line| unsafe { *line });
        target.copy_from_slice(&line[offset % LINE..][..target.len()]);
        Ok(())
    }

    fn write_bytes(self, offset: usize, source: ConstSpan<'_>) -> Result<()> {
        // SAFETY: loom checks that no other access is concurrent.
        self.lines[offset / LINE].with_mut(|line| Span::of(unsafe { &mut *line }).write(offset % LINE, source))
    }
}

/// Explores every execution in which a writer pushes frames of these lengths while a reader takes them. Neither end
/// spins: each stops when it would have to wait, and the reader takes what is left at the end.
fn explore(lengths: [usize; 3], weakening: Weakening) {
    loom::model(move || {
        let frames = (0..).zip(lengths).map(|(step, length)| (step, vec![step as u8 + 1; length]));
        let (frames, model) = (Vec::from_iter(frames), std::sync::Arc::new(Model::new(weakening)));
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

/// The third frame reuses the first one's slot.
const SHORT: [usize; 3] = [8, 48, 8];
/// The third frame reuses the first one's line for bodies too.
const LONG: [usize; 3] = [LINE, 49, LINE];

#[test]
fn no_execution_races_or_loses_a_frame() {
    for lengths in [SHORT, LONG, [LINE, 8, LINE], [8, LINE, LINE]] {
        explore(lengths, None);
    }
}

#[test]
fn the_model_finds_a_race_if_an_ordering_is_weakened() {
    for offset in [SLOTS_AT, CONSUMED_AT] {
        for order in [Ordering::Acquire, Ordering::Release] {
            let panic = std::panic::catch_unwind(|| explore(SHORT, Some((order, offset)))).unwrap_err();
            assert!(panic.downcast_ref::<String>().unwrap().contains("Causality violation"), "{order:?} at {offset}");
        }
    }
}
