//! The heap's memory file, and the committing and returning of its pages.

use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use parking_lot::Mutex;
use phyllo_kernels::error::format_bytes;
use phyllo_kernels::span::Span;
use rustix::fs::{FallocateFlags, MemfdFlags, SealFlags, fallocate, fcntl_add_seals, ftruncate, memfd_create};
use rustix::param::page_size;

use super::allocator::Allocator;
use super::layout::{Bounds, HeapSettings, Layout, Sharing};
use super::machine::{self, Available};
use super::mapping::{HUGE_PAGE, Mapping};
use crate::{Error, Kind, Result, bail};

/// Local peers allocate at the same time, so the free memory is checked again after each step of this size.
const COMMIT_STEP: usize = 64 << 20;
/// Memory that no allocation may take, left for the program and the rest of the machine.
const MEMORY_MARGIN: usize = 128 << 20;

/// The memory file, before the PEs of the host have agreed on how much of it to use.
pub struct HeapFile {
    pub file: OwnedFd,
    pub bounds: Bounds,
    pe: u32,
    settings: HeapSettings,
    reserved: fn(usize) -> usize,
}

impl HeapFile {
    /// The host has at most `members` PEs. For a number of PEs, `reserved` gives the bytes that the allocator must
    /// leave alone at the start of each heap.
    pub fn new(pe: u32, members: usize, settings: HeapSettings, reserved: fn(usize) -> usize) -> Result<HeapFile> {
        let settings = HeapSettings { size: settings.size.next_multiple_of(page_size()), ..settings };
        check_available(pe, settings.size, settings.size)?;
        let bounds = Bounds::new(settings, reserved(members))?;
        let create = || {
            let file = memfd_create("phyllo-heap", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
            ftruncate(&file, bounds.file as u64)?;
            fcntl_add_seals(&file, SealFlags::SHRINK).map(|()| file)
        };
        let file = create().map_err(|cause| Error::system("create the heap's memory file", cause))?;
        Ok(HeapFile { file, bounds, pe, settings, reserved })
    }

    /// Takes the bounds of every PE of the host. Without `mapped`, each maps only its own heap.
    pub fn sharing(&self, members: &[Bounds], mapped: bool) -> Sharing {
        Sharing::new(members, mapped, (self.reserved)(members.len()))
    }

    pub fn layout(&self, sharing: Sharing) -> Result<Layout> {
        Layout::new(self.pe, self.settings, self.bounds, sharing)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arena {
    Scratch,
    Data,
}

/// The mapped file, which hands out runs of zero-filled pages.
pub struct PageStore {
    file: HeapFile,
    pub layout: Layout,
    pub mapping: Arc<Mapping>,
    /// By arena.
    allocators: [Mutex<Allocator>; 2],
}

impl PageStore {
    pub fn new(file: HeapFile, sharing: Sharing) -> Result<PageStore> {
        let layout = file.layout(sharing)?;
        let mapping = Arc::new(Mapping::new(&file.file, layout.len)?);
        let allocators = [&layout.scratch, &layout.data].map(|range| Mutex::new(Allocator::new(range.clone())));
        Ok(PageStore { file, layout, mapping, allocators })
    }

    /// The pages that the settings ask for, which are never returned.
    fn initial(&self) -> Range<usize> {
        self.layout.data.start..self.layout.data.start + self.file.settings.size
    }

    pub fn commit_initial(&self) -> Result<()> {
        self.commit(Arena::Data, self.initial())
    }

    pub fn allocate(self: &Arc<Self>, arena: Arena, bytes: usize) -> Result<Extent> {
        let len = bytes.max(1).next_multiple_of(page_size());
        let alignment = if len >= HUGE_PAGE && !self.file.settings.fixed { HUGE_PAGE } else { page_size() };
        let range = self.allocators[arena as usize].lock().allocate(len, alignment);
        let extent = Extent { store: self.clone(), arena, range: range.ok_or_else(|| self.refusal(arena, bytes))? };
        self.commit(arena, extent.on_demand())?;
        Ok(extent)
    }

    fn commit(&self, arena: Arena, range: Range<usize>) -> Result<()> {
        let take = |start: usize, len: usize| {
            rustix::io::retry_on_intr(|| fallocate(&self.file.file, FallocateFlags::empty(), start as u64, len as u64))
                .map_err(|cause| Error::system(&format!("allocate {}", format_bytes(range.len() as u64)), cause))
        };
        for start in range.clone().step_by(COMMIT_STEP) {
            let left = range.end - start;
            check_available(self.file.pe, range.len(), left)?;
            let len = left.min(COMMIT_STEP);
            let huge = start.next_multiple_of(HUGE_PAGE)..(start + len) / HUGE_PAGE * HUGE_PAGE;
            if arena == Arena::Data && !huge.is_empty() {
                // The kernel makes a huge page out of one small one far sooner than out of 512.
                huge.clone().step_by(HUGE_PAGE).try_for_each(|page| take(page, 1))?;
                self.mapping.prefer_huge_pages(huge);
            }
            take(start, len)?;
        }
        Ok(())
    }

    /// The error for an allocation that no hole of the arena can hold.
    fn refusal(&self, arena: Arena, bytes: usize) -> Error {
        let (pe, allocator) = (self.file.pe, self.allocators[arena as usize].lock());
        let (name, range) = [("scratch", &self.layout.scratch), ("heap", &self.layout.data)][arena as usize];
        let sizes = [bytes, allocator.holes().sum(), allocator.holes().max().unwrap_or(0), range.len()];
        let [asked, free, largest, size] = sizes.map(|bytes| format_bytes(bytes as u64));
        let pieces = if free == largest { String::new() } else { format!(" (at most {largest} in one piece)") };
        let reason = if arena == Arena::Data && self.file.settings.fixed {
            format!(
                "its static heap of {size} has {free} free{pieces}. \
                 Raise heapSize (--heap-size), or set heapMode to \"dynamic\"."
            )
        } else if let Some(advice) = self.layout.limit.as_ref().filter(|_| bytes <= machine::total_memory()) {
            format!("its {name} can grow only to {size}, and has {free} free{pieces}. {advice}")
        } else {
            format!("the machine has {} of memory.", format_bytes(machine::total_memory() as u64))
        };
        Error::new(Kind::Runtime, format!("PE {pe} could not allocate {asked}: {reason}")).blaming([pe])
    }

    #[cfg(test)]
    pub fn committed(&self) -> usize {
        rustix::fs::fstat(&self.file.file).unwrap().st_blocks as usize * 512
    }
}

/// Refuses an allocation of `asked` bytes if the machine lacks the `left` that are still to be committed.
fn check_available(pe: u32, asked: usize, left: usize) -> Result<()> {
    // The check costs more than a small allocation does, and the margin covers those.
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

/// A run of pages, which returns to the heap when dropped.
pub struct Extent {
    store: Arc<PageStore>,
    arena: Arena,
    range: Range<usize>,
}

impl Extent {
    #[inline]
    pub fn span(&self) -> Span<'_> {
        self.store.mapping.span().slice(self.range.start, self.range.len()).expect("an extent lies in its heap")
    }

    #[inline]
    pub fn offset(&self) -> usize {
        self.range.start
    }

    /// How much of it counts as users' data: all or none.
    pub fn data_bytes(&self) -> usize {
        if self.arena == Arena::Data { self.range.len() } else { 0 }
    }

    /// The part beyond the heap's initial pages, which is committed only while it is allocated.
    fn on_demand(&self) -> Range<usize> {
        let initial_end = if self.arena == Arena::Data { self.store.initial().end } else { 0 };
        initial_end.clamp(self.range.start, self.range.end)..self.range.end
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        let (returned, punch) = (self.on_demand(), FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE);
        let punched = fallocate(&self.store.file.file, punch, returned.start as u64, returned.len() as u64).is_ok();
        // Pages that stay committed must read as zeros for the next owner too.
        let kept = self.range.len() - if punched { returned.len() } else { 0 };
        self.span().slice(0, kept).map(Span::zero).ok();
        self.store.allocators[self.arena as usize].lock().release(self.range.clone());
    }
}
