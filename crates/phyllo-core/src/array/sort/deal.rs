//! Dealing elements into buckets in one pass. No bucket's length is known beforehand, so each is a list of chunks.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;

use super::buckets::{Buckets, Rule};
use super::order::Order;
use crate::Result;
use crate::array::access::BUDGET;
use crate::array::plain::prefetch;
use crate::array::scratch::{Idle, Scratch};
use crate::array::tuned::tuned;
use crate::element::Element;
use crate::runtime::Runtime;
use crate::span::Span;

/// Elements between two pauses for JavaScript.
pub const PIECE: usize = 2 * BUDGET;
/// Each bucket leaves about a chunk unused, which is at most this part of an average bucket.
const CHUNKS_A_BUCKET: usize = 8;
const MOST_CHUNK_BYTES: usize = 4096;
const LINE_BYTES: usize = 64;
const LINES_AHEAD: usize = 16;
/// The first-level cache has a line for the end of this many buckets. Beyond that, their next lines are prefetched.
const MOST_UNAIDED: usize = 512;

/// Elements in private memory, to be taken out in the order of their buckets.
pub struct Dealt {
    /// Of each bucket.
    pub lengths: Vec<usize>,
    scratch: Scratch,
    /// In bytes.
    left: VecDeque<Range<usize>>,
}

impl Dealt {
    pub async fn new<T: Element>(
        runtime: &Runtime,
        source: &[Cell<T>],
        order: Order,
        buckets: &Buckets,
        idle: Option<Idle>,
    ) -> Result<Dealt> {
        let (count, width) = (buckets.count(), size_of::<T>());
        let size = 1 << (size_of_val(source) / count / CHUNKS_A_BUCKET).clamp(LINE_BYTES, MOST_CHUNK_BYTES).ilog2();
        let bytes = size_of_val(source) + 2 * count.next_power_of_two() * size;
        // SAFETY: only the ranges in `left` are read, and those have been dealt into.
        let scratch = unsafe { Scratch::unfilled(bytes, runtime.host.neighbours().len(), idle)? };
        let (target, size) = (scratch.span().cells()?, size / width);
        // Buckets grow at about one rate, so their ends would share a few sets of the cache if all began alike.
        let skipped = |bucket: usize| bucket * LINE_BYTES / width % size;
        let mut next: Vec<usize> = (0..count).map(|bucket| bucket * size + skipped(bucket)).collect();
        let mut chunks = Chunks { size, free: count * size, full: vec![Vec::new(); count] };
        in_pieces(runtime, source, |piece| {
            let (cells, next, chunks) = ([piece, target], &mut next[..], &mut chunks);
            let (key, integer_key) = (move |value| order.key(value), move |value| order.integer_key(value));
            match buckets {
                Buckets::Digit(digit) if order.is_integer() => deal(cells, next, chunks, *digit, integer_key),
                Buckets::Digit(digit) => deal(cells, next, chunks, *digit, key),
                Buckets::Tree(tree) => deal(cells, next, chunks, tree, key),
            }
        })
        .await;
        let (mut lengths, mut left) = (Vec::new(), VecDeque::new());
        for (bucket, (full, end)) in chunks.full.into_iter().zip(next).enumerate() {
            lengths.push(full.len() * size + end % size - skipped(bucket));
            let first = left.len();
            let ranges = full.into_iter().map(|end| (end - size, end)).chain([(end - end % size, end)]);
            left.extend(ranges.map(|(start, end)| start * width..end * width));
            left[first].start += skipped(bucket) * width;
        }
        Ok(Dealt { lengths, scratch, left })
    }

    pub fn into_idle(self) -> Option<Idle> {
        self.scratch.into_idle()
    }

    /// Fills `target` with the next elements.
    pub fn take(&mut self, mut target: Span<'_>) -> Result<()> {
        while !target.is_empty()
            && let Some(chunk) = self.left.pop_front()
        {
            // The processor cannot guess where the next chunk starts.
            for line in self.left.front().cloned().unwrap_or_default().step_by(LINE_BYTES).take(LINES_AHEAD) {
                prefetch::<false>(self.scratch.span().start().as_ptr().wrapping_add(line));
            }
            let bytes = chunk.len().min(target.len());
            target.copy_from(self.scratch.span().slice(chunk.start, bytes)?)?;
            target = target.slice(bytes, target.len() - bytes)?;
            if bytes < chunk.len() {
                self.left.push_front(chunk.start + bytes..chunk.end);
            }
        }
        Ok(())
    }
}

/// All counted in elements.
struct Chunks {
    /// A power of two.
    size: usize,
    free: usize,
    /// For each bucket, where its full chunks end.
    full: Vec<Vec<usize>>,
}

impl Chunks {
    /// Notes a full chunk, and returns the start of an empty one.
    #[cold]
    #[inline(never)]
    fn replace(&mut self, bucket: usize, end: usize) -> usize {
        self.full[bucket].push(end);
        self.free += self.size;
        self.free - self.size
    }
}

/// Puts each element in the `next` place of its bucket.
fn deal<T: Element>(
    cells: [&[Cell<T>]; 2],
    next: &mut [usize],
    chunks: &mut Chunks,
    rule: impl Rule,
    key: impl Fn(T) -> T,
) {
    #[inline(always)]
    fn run<T: Element, const PREFETCH: bool>(
        [source, target]: [&[Cell<T>]; 2],
        next: &mut [usize],
        chunks: &mut Chunks,
        rule: impl Rule,
        key: impl Fn(T) -> T,
    ) {
        let (next, mask) = (&mut next[..rule.count()], chunks.size - 1);
        assert!(!next.is_empty());
        rule.each(
            source,
            key,
            #[inline(always)]
            |bucket, value| {
                let next = &mut next[bucket];
                let place = std::mem::replace(next, *next + 1);
                target[place].set(value);
                if PREFETCH {
                    prefetch::<true>(target.as_ptr().wrapping_add(place).wrapping_byte_add(LINE_BYTES));
                }
                if (place + 1) & mask == 0 {
                    *next = chunks.replace(bucket, place + 1);
                }
            },
        );
    }
    if rule.count() > MOST_UNAIDED {
        tuned!(run::<T, true>(cells, next, chunks, rule, key));
    } else {
        tuned!(run::<T, false>(cells, next, chunks, rule, key));
    }
}

pub async fn in_pieces<T>(runtime: &Runtime, cells: &[Cell<T>], mut work: impl FnMut(&[Cell<T>])) {
    for (number, piece) in cells.chunks(PIECE).enumerate() {
        if number > 0 {
            runtime.pause().await;
        }
        work(piece);
    }
}
