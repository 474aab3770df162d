//! A PE's shared memory: one sparse memory file that its neighbours map whole.
//!
//! The file holds the mapped transport's queues, then the runtime's scratch, then users' data. Growing
//! commits pages and freeing punches them out, so an offset means the same to every PE for good.

mod allocator;
pub mod machine;
mod mapping;

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, MemfdFlags, SealFlags, fallocate, fcntl_add_seals, ftruncate, memfd_create};
use rustix::param::page_size;

use self::allocator::Allocator;
use self::mapping::HUGE_PAGE;
pub use self::mapping::Mapping;
use crate::error::format_bytes;
use crate::span::Span;
use crate::transport::fabric::Registrations;
use crate::{Error, Kind, Result, bail};

pub const SCRATCH_START: usize = 2 << 30;
const DATA_START: usize = 18 << 30;
/// Address space that the heaps of one host may take together.
const HOST_ADDRESS_SPACE: usize = 64 << 40;
/// Neighbours allocate at the same time, so the machine is asked again after each such step.
const COMMIT_STEP: usize = 64 << 20;
/// Left for the program and the rest of the machine.
const MEMORY_MARGIN: usize = 128 << 20;

#[derive(Clone, Copy, Debug)]
pub struct HeapSettings {
    /// Bytes committed at the start and never returned.
    pub size: usize,
    /// Whether the heap stays at that size.
    pub fixed: bool,
}

pub struct Heap {
    pe: u32,
    settings: HeapSettings,
    file: OwnedFd,
    mapping: Arc<Mapping>,
    scratch: Mutex<Allocator>,
    data: Mutex<Allocator>,
    blocks: Mutex<BTreeMap<usize, Weak<Block>>>,
}

impl Heap {
    /// `neighbours` bounds how many heaps this process will map.
    pub fn new(pe: u32, neighbours: usize, settings: HeapSettings) -> Result<Arc<Heap>> {
        let settings = HeapSettings { size: settings.size.next_multiple_of(page_size()), ..settings };
        let growable = (2 * machine::total_memory()).min(HOST_ADDRESS_SPACE / neighbours);
        let capacity = if settings.fixed { settings.size } else { growable.max(settings.size) };
        let len = (DATA_START + capacity).next_multiple_of(HUGE_PAGE);
        let create = || {
            let file = memfd_create("phyllo-heap", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
            ftruncate(&file, len as u64)?;
            fcntl_add_seals(&file, SealFlags::SHRINK).map(|()| file)
        };
        let file = create().map_err(|cause| Error::system("create the heap's memory file", cause))?;
        check_machine(pe, settings.size, settings.size)?;
        let heap = Heap {
            pe,
            settings,
            mapping: Arc::new(Mapping::new(&file, len)?),
            file,
            scratch: Mutex::new(Allocator::new(SCRATCH_START..DATA_START)),
            data: Mutex::new(Allocator::new(DATA_START..DATA_START + capacity)),
            blocks: Mutex::default(),
        };
        heap.commit(DATA_START..DATA_START + settings.size)?;
        Ok(Arc::new(heap))
    }

    pub fn file(&self) -> &OwnedFd {
        &self.file
    }

    pub fn mapping(&self) -> &Arc<Mapping> {
        &self.mapping
    }

    /// Zero-filled memory for a user's data.
    pub fn allocate(self: &Arc<Self>, bytes: usize) -> Result<Arc<Block>> {
        self.allocate_in(&self.data, bytes)
    }

    /// Zero-filled memory for the runtime's own buffers, which a static heap's size leaves out.
    pub fn allocate_scratch(self: &Arc<Self>, bytes: usize) -> Result<Arc<Block>> {
        self.allocate_in(&self.scratch, bytes)
    }

    /// The live block that starts at an offset which a peer named.
    pub fn block_at(&self, offset: u64) -> Result<Arc<Block>> {
        let block = self.blocks.lock().get(&(offset as usize)).and_then(Weak::upgrade);
        block.ok_or_else(|| Error::new(Kind::Runtime, format!("a request names memory that PE {} has freed", self.pe)))
    }

    /// The block that holds a JavaScript buffer, with the buffer's offset in it, if it is heap memory.
    pub fn block_holding(&self, memory: Span<'_>) -> Option<(Arc<Block>, usize)> {
        let offset = memory.start().addr().get().checked_sub(self.mapping.span().start().addr().get())?;
        let block = self.blocks.lock().range(..=offset).next_back()?.1.upgrade()?;
        let inner = offset - block.offset();
        (inner + memory.len() <= block.len).then_some((block, inner))
    }

    /// Bytes that users' data takes now.
    pub fn used(&self) -> usize {
        let blocks: Vec<_> = self.blocks.lock().range(DATA_START..).filter_map(|(_, block)| block.upgrade()).collect();
        blocks.iter().map(|block| block.extent.range.len()).sum()
    }

    fn allocate_in(self: &Arc<Self>, arena: &Mutex<Allocator>, bytes: usize) -> Result<Arc<Block>> {
        let pages = bytes.max(1).next_multiple_of(page_size());
        let alignment = if pages >= HUGE_PAGE && !self.settings.fixed { HUGE_PAGE } else { page_size() };
        let range = arena.lock().allocate(pages, alignment);
        let Some(range) = range else { return Err(self.refusal(bytes)) };
        let extent = Arc::new(Extent { heap: self.clone(), range });
        self.commit(self.split(&extent.range).1)?;
        let block = Arc::new(Block { extent, len: bytes, registrations: Registrations::default() });
        self.blocks.lock().insert(block.offset(), Arc::downgrade(&block));
        Ok(block)
    }

    /// The part of a range that stays committed, and the part that comes and goes.
    fn split(&self, range: &Range<usize>) -> (Range<usize>, Range<usize>) {
        let kept_end = if range.start < DATA_START { 0 } else { DATA_START + self.settings.size };
        let middle = kept_end.clamp(range.start, range.end);
        (range.start..middle, middle..range.end)
    }

    fn commit(&self, range: Range<usize>) -> Result<()> {
        let take = |start: usize, len: usize| {
            rustix::io::retry_on_intr(|| fallocate(&self.file, FallocateFlags::empty(), start as u64, len as u64))
                .map_err(|cause| Error::system(&format!("allocate {}", format_bytes(range.len() as u64)), cause))
        };
        for start in range.clone().step_by(COMMIT_STEP) {
            let left = range.end - start;
            check_machine(self.pe, range.len(), left)?;
            let len = left.min(COMMIT_STEP);
            let huge = start.next_multiple_of(HUGE_PAGE)..(start + len) / HUGE_PAGE * HUGE_PAGE;
            if start >= DATA_START && !huge.is_empty() {
                // The kernel makes a huge page out of one small one far sooner than out of 512.
                huge.clone().step_by(HUGE_PAGE).try_for_each(|page| take(page, 1))?;
                self.mapping.prefer_huge_pages(huge.start, huge.len());
            }
            take(start, len)?;
        }
        Ok(())
    }

    fn refusal(&self, bytes: usize) -> Error {
        let data = self.data.lock();
        let sizes = [bytes, data.holes().sum(), data.holes().max().unwrap_or(0), self.settings.size];
        let [asked, free, largest, size] = sizes.map(|bytes| format_bytes(bytes as u64));
        let pieces = if free == largest { String::new() } else { format!(" (at most {largest} in one piece)") };
        let reason = if self.settings.fixed {
            format!(
                "its static heap of {size} has {free} free{pieces}. \
                 Raise heapSize (--heap-size), or set heapMode to \"dynamic\"."
            )
        } else {
            format!("the machine has {} of memory.", format_bytes(machine::total_memory() as u64))
        };
        Error::new(Kind::Runtime, format!("PE {} could not allocate {asked}: {reason}", self.pe)).blaming([self.pe])
    }
}

/// Asking costs more than a small allocation does, and the margin covers those.
fn check_machine(pe: u32, asked: usize, left: usize) -> Result<()> {
    if left >= 1 << 20 {
        let available = machine::available_memory()?.saturating_sub(MEMORY_MARGIN);
        if left > available {
            let [asked, available] = [asked, available + asked - left].map(|bytes| format_bytes(bytes as u64));
            bail!(Runtime, "PE {pe} could not allocate {asked}: the machine has only {available} of memory available.");
        }
    }
    Ok(())
}

/// Pages of the heap, returned when the last owner lets go.
pub struct Extent {
    heap: Arc<Heap>,
    range: Range<usize>,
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
        let arena = if self.range.start < DATA_START { &heap.scratch } else { &heap.data };
        arena.lock().release(self.range.clone());
    }
}

/// One allocation.
pub struct Block {
    extent: Arc<Extent>,
    len: usize,
    pub registrations: Registrations,
}

impl Block {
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

#[cfg(test)]
mod tests;
