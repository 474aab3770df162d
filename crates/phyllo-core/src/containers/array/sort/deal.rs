//! Dealing elements into buckets in one pass. Each bucket gathers a block in the cache before it goes to memory.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;

use super::buckets::{Buckets, Rule};
use super::chunks::{self, BLOCK_BYTES, Chunks, LINE_BYTES};
use super::order::Order;
use crate::Result;
use crate::comm::Comm;
use crate::containers::array::access::BUDGET;
use crate::containers::array::plain::prefetch;
use crate::containers::array::scratch::{Idle, Scratch};
use crate::containers::array::tuned::tuned;
use phyllo_kernels::element::Element;
use phyllo_kernels::span::Span;

/// Elements between two pauses for JavaScript.
pub const PIECE: usize = 2 * BUDGET;
/// Each bucket leaves about a chunk unused, which is at most this part of an average bucket.
const CHUNKS_A_BUCKET: usize = 8;
const MOST_CHUNK_BYTES: usize = 4096;
const LINES_AHEAD: usize = 16;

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
        comm: &Comm,
        source: &[Cell<T>],
        order: Order,
        buckets: &Buckets,
        idle: Option<Idle>,
    ) -> Result<Dealt> {
        let (count, width) = (buckets.count(), size_of::<T>());
        let size = 1 << (size_of_val(source) / count / CHUNKS_A_BUCKET).clamp(BLOCK_BYTES, MOST_CHUNK_BYTES).ilog2();
        let bytes = size_of_val(source) + count.next_power_of_two() * size;
        // SAFETY: only the ranges in `left` are read, and those have been dealt into.
        let scratch = unsafe { Scratch::unfilled(LINE_BYTES + bytes, comm.host.local_peers().len(), idle)? };
        let skipped = scratch.span().start().align_offset(LINE_BYTES);
        let mut chunks = Chunks::new(scratch.span().slice(skipped, bytes)?, size, count);
        let block = BLOCK_BYTES / width;
        let mut blocks = vec![T::zeroed(); count * block];
        let mut next: Vec<u32> = (0..count).map(|bucket| (bucket * block) as u32).collect();
        in_pieces(comm, source, |piece| {
            let hand = Hand { blocks: &mut blocks, next: &mut next, chunks: &mut chunks };
            let (key, integer_key) = (move |value| order.key(value), move |value| order.integer_key(value));
            match buckets {
                Buckets::Digit(digit) if order.is_integer() => hand.deal(piece, *digit, integer_key),
                Buckets::Digit(digit) => hand.deal(piece, *digit, key),
                Buckets::Tree(tree) => hand.deal(piece, tree, key),
            }
        })
        .await;
        let (mut lengths, mut left) = (vec![0; count], VecDeque::new());
        for (bucket, end) in next.into_iter().enumerate() {
            for range in chunks.close(bucket, bytemuck::cast_slice(&blocks[bucket * block..end as usize])) {
                lengths[bucket] += range.len() / width;
                left.push_back(skipped + range.start..skipped + range.end);
            }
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

struct Hand<'a, 'm, T> {
    /// One for each bucket.
    blocks: &'a mut [T],
    /// For each bucket, the place in `blocks` for its next element.
    next: &'a mut [u32],
    chunks: &'a mut Chunks<'m>,
}

impl<T: Element> Hand<'_, '_, T> {
    fn deal(self, source: &[Cell<T>], rule: impl Rule, key: impl Fn(T) -> T) {
        tuned!({
            let Hand { blocks, next, chunks } = self;
            // A copy of the rule can stay in registers.
            let (rule, block) = ({ rule }, BLOCK_BYTES / size_of::<T>());
            let next = &mut next[..rule.count()];
            assert!(!next.is_empty());
            rule.each(
                source,
                key,
                #[inline(always)]
                |bucket, value| {
                    let next = &mut next[bucket];
                    let place = std::mem::replace(next, *next + 1) as usize;
                    blocks[place] = value;
                    if (place + 1).is_multiple_of(block) {
                        *next -= block as u32;
                        chunks.append(bucket, bytemuck::cast_slice(&blocks[place + 1 - block..=place]));
                    }
                },
            );
        });
        chunks::settle();
    }
}

pub async fn in_pieces<T>(comm: &Comm, cells: &[Cell<T>], mut work: impl FnMut(&[Cell<T>])) {
    for (number, piece) in cells.chunks(PIECE).enumerate() {
        if number > 0 {
            comm.yield_now().await;
        }
        work(piece);
    }
}
