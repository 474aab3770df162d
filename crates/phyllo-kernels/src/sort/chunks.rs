//! Buckets of unknown lengths, as lists of chunks that are filled a block at a time. All sizes are in bytes.

use std::ops::Range;

use crate::span::Span;

pub const LINE_BYTES: usize = 64;
pub const BLOCK_BYTES: usize = 256;

pub struct Chunks<'a> {
    memory: Span<'a>,
    /// The size of a chunk: a power of two, and at least a block.
    size: usize,
    /// Where the next unused chunk starts.
    free: usize,
    /// For each bucket, where its next block goes.
    next: Vec<usize>,
    /// For each bucket, where its full chunks end.
    full: Vec<Vec<usize>>,
}

impl<'a> Chunks<'a> {
    /// `memory` starts on a cache line, and has room for all the blocks and another chunk for each bucket.
    pub fn new(memory: Span<'a>, size: usize, buckets: usize) -> Self {
        let next = (0..buckets).map(|bucket| bucket * size).collect();
        Chunks { memory, size, free: buckets * size, next, full: vec![Vec::new(); buckets] }
    }

    #[cold]
    #[inline(never)]
    pub fn append(&mut self, bucket: usize, block: &[u8]) {
        let next = &mut self.next[bucket];
        stream(block, self.memory.slice(*next, BLOCK_BYTES).expect("there is room for every block"));
        *next += BLOCK_BYTES;
        if *next & (self.size - 1) == 0 {
            self.full[bucket].push(std::mem::replace(next, self.free));
            self.free += self.size;
        }
    }

    /// Ends a bucket with less than a block, and returns where all its bytes lie.
    pub fn close(&self, bucket: usize, rest: &[u8]) -> impl Iterator<Item = Range<usize>> {
        let next = self.next[bucket];
        self.memory.write(next, rest).expect("a chunk that is not full has room for a block");
        let full = self.full[bucket].iter().map(|&end| end - self.size..end);
        full.chain(std::iter::once(next - next % self.size..next + rest.len()))
    }
}

/// Orders the non-temporal stores of `append` before later accesses. Call it before the memory is otherwise used.
pub fn store_fence() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_sfence()
    };
}

/// Writes a block by non-temporal stores, so that its cache lines need not be read first.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn stream(block: &[u8], target: Span<'_>) {
    use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_stream_si128};
    let (from, to) = (block[..BLOCK_BYTES].as_ptr().cast::<__m128i>(), target.start().as_ptr().cast::<__m128i>());
    assert!(to.is_aligned() && target.len() == BLOCK_BYTES);
    for vector in 0..BLOCK_BYTES / size_of::<__m128i>() {
        // SAFETY: both sides hold a block, the target is aligned, and `store_fence` follows.
        unsafe { _mm_stream_si128(to.add(vector), _mm_loadu_si128(from.add(vector))) };
    }
}

/// Writes a block, and prefetches the place of the bucket's next block.
#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn stream(block: &[u8], target: Span<'_>) {
    target.write(0, block).expect("both hold a block");
    for line in (BLOCK_BYTES..2 * BLOCK_BYTES).step_by(LINE_BYTES) {
        crate::prefetch::prefetch::<true>(target.start().as_ptr().wrapping_add(line));
    }
}
