//! An allocation, and the pages under it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable};
use rustix::fs::{FallocateFlags, fallocate};

use super::Heap;
use crate::transport::ofi::Registrations;
use phyllo_kernels::span::Span;

/// Pages of the heap, returned when the last owner lets go.
pub struct Extent {
    pub(super) heap: Arc<Heap>,
    pub(super) range: Range<usize>,
}

impl Extent {
    #[inline]
    pub fn span(&self) -> Span<'_> {
        self.heap.mapping.span().slice(self.range.start, self.range.len()).expect("an extent lies in its heap")
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        let heap = &self.heap;
        heap.blocks.lock().remove(&self.range.start);
        let (kept, returned) = heap.split(&self.range);
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let punched = fallocate(&heap.file, punch, returned.start as u64, returned.len() as u64).is_ok();
        // Whatever keeps its pages must still read as zeros for the next owner.
        self.span().slice(0, if punched { kept.len() } else { self.range.len() }).map(Span::zero).ok();
        let arena = if heap.is_data(self.range.start) { &heap.data } else { &heap.scratch };
        arena.lock().release(self.range.clone());
    }
}

/// What a request names a block by. The offset alone would also name a later block in the same place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct BlockId {
    pub offset: u64,
    pub serial: u64,
}

/// One allocation.
pub struct Block {
    pub(super) extent: Arc<Extent>,
    pub(super) len: usize,
    /// How many allocations came before it, modulo 2³².
    pub serial: u32,
    pub registrations: Registrations,
}

impl Drop for Block {
    fn drop(&mut self) {
        let Extent { heap, range } = &*self.extent;
        if heap.is_data(range.start) {
            heap.used.fetch_sub(range.len(), Relaxed);
        }
    }
}

impl Block {
    pub fn id(&self) -> BlockId {
        BlockId { offset: self.offset() as u64, serial: self.serial.into() }
    }

    /// The pages, which a transfer in flight keeps even if the block is freed.
    pub fn extent(&self) -> &Arc<Extent> {
        &self.extent
    }

    /// Where it lies in its PE's heap.
    #[inline]
    pub fn offset(&self) -> usize {
        self.extent.range.start
    }

    #[inline]
    pub fn span(&self) -> Span<'_> {
        self.extent.span().slice(0, self.len).expect("a block lies in its extent")
    }
}
