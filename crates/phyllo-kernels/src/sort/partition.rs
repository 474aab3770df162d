//! Partitioning into buckets in one pass, with software write combining: each bucket gathers a block of elements in the
//! cache before they go to memory. It needs no counts beforehand, and memory for a little more than a copy.

use std::collections::VecDeque;
use std::ops::Range;

use super::chunks::{self, BLOCK_BYTES, Chunks, LINE_BYTES};
use super::classifier::{Classifier, Rule};
use super::order::Order;
use crate::budget::{Budget, QUANTUM};
use crate::element::Element;
use crate::multiversion::multiversion;
use crate::prefetch::prefetch;
use crate::scratch::{Idle, Scratch};
use crate::span::{Span, Volatile};
use crate::{DType, Result, with_width};

/// A bucket's last chunk is partly unused, so chunks are kept this much shorter than the mean bucket.
const CHUNKS_PER_BUCKET: usize = 8;
const MAX_CHUNK_BYTES: usize = 4096;
const PREFETCHED_LINES: usize = 16;

/// Is asked before this many bytes are allocated, and gives an error if they cannot be had.
pub type CheckMemory<'a> = &'a dyn Fn(usize) -> Result<()>;

/// A private copy of some elements, to be taken out in the order of their buckets.
pub struct Partition {
    /// The elements in each bucket.
    pub lengths: Vec<u64>,
    scratch: Scratch,
    /// The bytes of `scratch` that have yet to be taken, in order.
    left: VecDeque<Range<usize>>,
}

impl Partition {
    pub async fn new(
        dtype: DType,
        elements: Span<'_>,
        classifier: &Classifier,
        budget: &impl Budget,
        check_memory: CheckMemory<'_>,
        idle: Option<Idle>,
    ) -> Result<Partition> {
        let (buckets, width, order) = (classifier.count(), dtype.width(), Order::new(dtype));
        let chunk = 1 << (elements.len() / buckets / CHUNKS_PER_BUCKET).clamp(BLOCK_BYTES, MAX_CHUNK_BYTES).ilog2();
        let bytes = elements.len() + buckets.next_power_of_two() * chunk;
        check_memory(LINE_BYTES + bytes)?;
        // SAFETY: only the ranges in `left` are read, and `chunks` has written those.
        let scratch = unsafe { Scratch::unfilled(LINE_BYTES + bytes, idle) };
        let skipped = scratch.span().start().align_offset(LINE_BYTES);
        let mut buffers = WriteBuffers {
            blocks: vec![0; buckets * BLOCK_BYTES / size_of::<u64>()],
            next: (0..buckets).map(|bucket| (bucket * BLOCK_BYTES / width) as u32).collect(),
            chunks: Chunks::new(scratch.span().slice(skipped, bytes)?, chunk, buckets),
        };
        for start in (0..elements.len()).step_by(2 * QUANTUM * width) {
            let piece = elements.slice(start, (2 * QUANTUM * width).min(elements.len() - start))?;
            budget.spend(piece.len() / width / 2).await;
            with_width!(width, T => {
                let (key, integer_key) = (move |value: T| order.key(value), move |value: T| order.integer_key(value));
                match classifier {
                    Classifier::Digit(digit) if order.is_integer() => buffers.add(piece.elements()?, *digit, integer_key),
                    Classifier::Digit(digit) => buffers.add(piece.elements()?, *digit, key),
                    Classifier::Tree(tree) => buffers.add(piece.elements()?, tree, key),
                }
            });
        }
        let (mut lengths, mut left) = (vec![0; buckets], VecDeque::new());
        for (bucket, &end) in buffers.next.iter().enumerate() {
            let rest = &bytemuck::cast_slice(&buffers.blocks)[bucket * BLOCK_BYTES..end as usize * width];
            for range in buffers.chunks.close(bucket, rest) {
                lengths[bucket] += (range.len() / width) as u64;
                left.push_back(skipped + range.start..skipped + range.end);
            }
        }
        Ok(Partition { lengths, scratch, left })
    }

    /// Fills `target` with the next elements.
    pub fn take(&mut self, mut target: Span<'_>) -> Result<()> {
        while !target.is_empty()
            && let Some(chunk) = self.left.pop_front()
        {
            // The hardware prefetcher cannot guess where the next chunk starts.
            for line in self.left.front().cloned().unwrap_or_default().step_by(LINE_BYTES).take(PREFETCHED_LINES) {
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

    /// Its memory, for a later partition.
    pub fn into_idle(self) -> Option<Idle> {
        self.scratch.into_idle()
    }
}

struct WriteBuffers<'a> {
    /// One block for each bucket.
    blocks: Vec<u64>,
    /// For each bucket, the place in `blocks` for its next element.
    next: Vec<u32>,
    chunks: Chunks<'a>,
}

impl WriteBuffers<'_> {
    fn add<T: Element>(&mut self, elements: &[Volatile<T>], rule: impl Rule, key: impl Fn(T) -> T) {
        multiversion!({
            let (blocks, chunks) = (bytemuck::cast_slice_mut::<u64, T>(&mut self.blocks), &mut self.chunks);
            // A copy of the rule can stay in registers.
            let (rule, block) = ({ rule }, BLOCK_BYTES / size_of::<T>());
            let next = &mut self.next[..rule.count()];
            assert!(!next.is_empty());
            rule.each(
                elements,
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
        chunks::store_fence();
    }
}
