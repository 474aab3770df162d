//! A PE's shared memory: one sparse memory file that its local peers map whole.
//!
//! The file holds the mapped transport's queues, then the runtime's scratch, then users' data. Growing
//! commits pages and freeing punches them out, so an offset means the same to every PE for good.

mod allocator;
mod block;
mod layout;
pub mod machine;
mod mapping;

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, MemfdFlags, SealFlags, fallocate, fcntl_add_seals, ftruncate, memfd_create};
use rustix::param::page_size;

use self::allocator::Allocator;
pub use self::block::{Block, BlockId, Extent};
pub use self::layout::{Bounds, Layout, Sharing};
use self::machine::Available;
use self::mapping::HUGE_PAGE;
pub use self::mapping::Mapping;
use crate::transport::ofi::Registrations;
use crate::{Error, Kind, Result, bail};
use phyllo_kernels::error::format_bytes;
use phyllo_kernels::span::Span;

/// Local peers allocate at the same time, so the machine is asked again after each such step.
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

/// The memory file, before the PEs of the host have agreed on how much of it to use.
pub struct HeapFile {
    pub file: OwnedFd,
    pub bounds: Bounds,
    settings: HeapSettings,
}

impl HeapFile {
    /// The host has at most `members` PEs.
    pub fn new(pe: u32, members: usize, settings: HeapSettings) -> Result<HeapFile> {
        let settings = HeapSettings { size: settings.size.next_multiple_of(page_size()), ..settings };
        check_machine(pe, settings.size, settings.size)?;
        let bounds = Bounds::new(settings, members)?;
        let create = || {
            let file = memfd_create("phyllo-heap", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
            ftruncate(&file, bounds.file as u64)?;
            fcntl_add_seals(&file, SealFlags::SHRINK).map(|()| file)
        };
        let file = create().map_err(|cause| Error::system("create the heap's memory file", cause))?;
        Ok(HeapFile { file, bounds, settings })
    }

    pub fn layout(&self, pe: u32, sharing: Sharing) -> Result<Layout> {
        Layout::new(pe, self.settings, self.bounds, sharing)
    }
}

pub struct Heap {
    pe: u32,
    settings: HeapSettings,
    layout: Layout,
    file: OwnedFd,
    mapping: Arc<Mapping>,
    scratch: Mutex<Allocator>,
    data: Mutex<Allocator>,
    blocks: Mutex<BTreeMap<usize, Weak<Block>>>,
    allocations: AtomicU32,
    used: AtomicUsize,
}

impl Heap {
    /// Takes no memory until `commit_initial`.
    pub fn new(pe: u32, file: HeapFile, sharing: Sharing) -> Result<Arc<Heap>> {
        let layout = file.layout(pe, sharing)?;
        let (blocks, allocations, used) = Default::default();
        Ok(Arc::new(Heap {
            pe,
            settings: file.settings,
            mapping: Arc::new(Mapping::new(&file.file, layout.len)?),
            file: file.file,
            scratch: Mutex::new(Allocator::new(layout.scratch.clone())),
            data: Mutex::new(Allocator::new(layout.data.clone())),
            layout,
            blocks,
            allocations,
            used,
        }))
    }

    /// The heap of a PE that has its host to itself.
    #[cfg(test)]
    pub fn alone(pe: u32, settings: HeapSettings) -> Arc<Heap> {
        let file = HeapFile::new(pe, 1, settings).unwrap();
        let sharing = Sharing::new(&[file.bounds], true);
        Heap::new(pe, file, sharing).inspect(|heap| heap.commit_initial().unwrap()).unwrap()
    }

    /// Commits the size that the settings ask for.
    pub fn commit_initial(&self) -> Result<()> {
        self.commit(self.layout.data.start..self.layout.data.start + self.settings.size)
    }

    /// No block lies before this offset, in any heap of the host.
    pub fn blocks_start(&self) -> usize {
        self.layout.scratch.start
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

    /// The block that a peer named, unless it has been freed.
    pub fn block(&self, id: BlockId) -> Option<Arc<Block>> {
        let block = self.blocks.lock().get(&(id.offset as usize))?.upgrade();
        block.filter(|block| block.id() == id)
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
        self.used.load(Relaxed)
    }

    fn is_data(&self, offset: usize) -> bool {
        offset >= self.layout.data.start
    }

    fn allocate_in(self: &Arc<Self>, arena: &Mutex<Allocator>, bytes: usize) -> Result<Arc<Block>> {
        let pages = bytes.max(1).next_multiple_of(page_size());
        let alignment = if pages >= HUGE_PAGE && !self.settings.fixed { HUGE_PAGE } else { page_size() };
        let range = arena.lock().allocate(pages, alignment);
        let Some(range) = range else { return Err(self.refusal(arena, bytes)) };
        let extent = Arc::new(Extent { heap: self.clone(), range });
        self.commit(self.split(&extent.range).1)?;
        if self.is_data(extent.range.start) {
            self.used.fetch_add(pages, Relaxed);
        }
        let serial = self.allocations.fetch_add(1, Relaxed);
        let block = Arc::new(Block { extent, len: bytes, serial, registrations: Registrations::default() });
        self.blocks.lock().insert(block.offset(), Arc::downgrade(&block));
        Ok(block)
    }

    /// The part of a range that stays committed, and the part that comes and goes.
    fn split(&self, range: &Range<usize>) -> (Range<usize>, Range<usize>) {
        let kept_end = if self.is_data(range.start) { self.layout.data.start + self.settings.size } else { 0 };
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
            if self.is_data(start) && !huge.is_empty() {
                // The kernel makes a huge page out of one small one far sooner than out of 512.
                huge.clone().step_by(HUGE_PAGE).try_for_each(|page| take(page, 1))?;
                self.mapping.prefer_huge_pages(huge.start, huge.len());
            }
            take(start, len)?;
        }
        Ok(())
    }

    fn refusal(&self, arena: &Mutex<Allocator>, bytes: usize) -> Error {
        let (is_data, arena) = (std::ptr::eq(arena, &self.data), arena.lock());
        let (name, range) = if is_data { ("heap", &self.layout.data) } else { ("scratch", &self.layout.scratch) };
        let sizes = [bytes, arena.holes().sum(), arena.holes().max().unwrap_or(0), range.len()];
        let [asked, free, largest, size] = sizes.map(|bytes| format_bytes(bytes as u64));
        let pieces = if free == largest { String::new() } else { format!(" (at most {largest} in one piece)") };
        let reason = if is_data && self.settings.fixed {
            format!(
                "its static heap of {size} has {free} free{pieces}. \
                 Raise heapSize (--heap-size), or set heapMode to \"dynamic\"."
            )
        } else if let Some(advice) = self.layout.limit.as_ref().filter(|_| bytes <= machine::total_memory()) {
            format!("its {name} can grow only to {size}, and has {free} free{pieces}. {advice}")
        } else {
            format!("the machine has {} of memory.", format_bytes(machine::total_memory() as u64))
        };
        Error::new(Kind::Runtime, format!("PE {} could not allocate {asked}: {reason}", self.pe)).blaming([self.pe])
    }
}

/// Asking costs more than a small allocation does, and the margin covers those.
fn check_machine(pe: u32, asked: usize, left: usize) -> Result<()> {
    if left >= 1 << 20 {
        let Available { bytes, source } = machine::available_memory()?;
        let available = bytes.saturating_sub(MEMORY_MARGIN);
        if left > available {
            let [asked, available] = [asked, available + asked - left].map(|bytes| format_bytes(bytes as u64));
            bail!(Runtime, "PE {pe} could not allocate {asked}: {source} has only {available} of memory available.");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests;
