//! A PE's shared memory: one sparse memory file that its local peers map whole.
//!
//! The file holds a reserved area, then the runtime's scratch, then users' data. Allocating commits pages and freeing
//! punches them out, so the heap grows without an exchange, and an offset always means the same to every PE.

mod allocator;
mod block;
mod layout;
pub mod machine;
mod mapping;
mod pages;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use phyllo_kernels::span::Span;

use self::block::Directory;
pub use self::block::{Block, BlockId};
pub use self::layout::{Bounds, HeapSettings, Layout, Sharing};
pub use self::mapping::Mapping;
use self::pages::{Arena, PageStore};
pub use self::pages::{Extent, HeapFile};
use crate::Result;

pub struct Heap {
    pages: Arc<PageStore>,
    directory: Arc<Directory>,
    next_serial: AtomicU32,
}

impl Heap {
    /// Takes no memory until `commit_initial`.
    pub fn new(file: HeapFile, sharing: Sharing) -> Result<Arc<Heap>> {
        let pages = Arc::new(PageStore::new(file, sharing)?);
        Ok(Arc::new(Heap { pages, directory: Arc::default(), next_serial: AtomicU32::new(0) }))
    }

    /// The heap of a PE that has its host to itself.
    #[cfg(test)]
    pub fn alone(pe: u32, settings: HeapSettings) -> Arc<Heap> {
        let file = HeapFile::new(pe, 1, settings, |_| 1).unwrap();
        let sharing = file.sharing(&[file.bounds], true);
        Heap::new(file, sharing).inspect(|heap| heap.commit_initial().unwrap()).unwrap()
    }

    /// Commits the size that the settings ask for.
    pub fn commit_initial(&self) -> Result<()> {
        self.pages.commit_initial()
    }

    /// No block lies before this offset, in any heap of the host.
    pub fn blocks_start(&self) -> usize {
        self.pages.layout.scratch.start
    }

    pub fn mapping(&self) -> &Arc<Mapping> {
        &self.pages.mapping
    }

    /// Zero-filled memory for a user's data.
    pub fn allocate(&self, bytes: usize) -> Result<Arc<Block>> {
        self.allocate_in(Arena::Data, bytes)
    }

    /// Zero-filled memory for the runtime's own buffers, which a static heap's size leaves out.
    pub fn allocate_scratch(&self, bytes: usize) -> Result<Arc<Block>> {
        self.allocate_in(Arena::Scratch, bytes)
    }

    fn allocate_in(&self, arena: Arena, bytes: usize) -> Result<Arc<Block>> {
        let extent = self.pages.allocate(arena, bytes)?;
        Ok(self.directory.insert(extent, bytes, self.next_serial.fetch_add(1, Relaxed)))
    }

    /// The block that a peer named, unless it has been freed.
    pub fn block(&self, id: BlockId) -> Option<Arc<Block>> {
        self.directory.at_or_before(id.offset as usize).filter(|block| block.id() == id)
    }

    /// The block that holds `memory`, and the memory's offset in it. None for memory outside the heap.
    pub fn block_holding(&self, memory: Span<'_>) -> Option<(Arc<Block>, usize)> {
        let offset = memory.start().addr().get().checked_sub(self.mapping().span().start().addr().get())?;
        let block = self.directory.at_or_before(offset)?;
        let inner = offset - block.offset();
        (inner + memory.len() <= block.span().len()).then_some((block, inner))
    }

    /// The bytes that users' live blocks take, in whole pages.
    pub fn used(&self) -> usize {
        self.directory.used()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DYNAMIC: HeapSettings = HeapSettings { size: 0, fixed: false };

    #[test]
    fn a_dynamic_heap_grows_and_returns_memory() {
        let heap = Heap::alone(0, HeapSettings { size: 1 << 20, ..DYNAMIC });
        assert_eq!(heap.pages.committed(), 1 << 20);
        let block = heap.allocate(8 << 20).unwrap();
        assert!(heap.pages.committed() >= 8 << 20);
        block.span().elements::<u8>().unwrap().iter().step_by(999).for_each(|byte| byte.set(7));
        drop(block);
        assert_eq!((heap.pages.committed(), heap.used()), (1 << 20, 0));
        assert!(heap.allocate(8 << 20).unwrap().span().equals(&vec![0; 8 << 20]));
    }

    #[test]
    fn a_static_heap_refuses_with_the_sizes_and_the_setting() {
        let heap = Heap::alone(3, HeapSettings { size: 4 << 20, fixed: true });
        let held = heap.allocate(3 << 20).unwrap();
        let message = heap.allocate(2 << 20).err().unwrap().to_string();
        let expected = "PE 3 could not allocate 2 MiB: its static heap of 4 MiB has 1 MiB free. Raise heapSize";
        assert!(message.starts_with(expected));
        drop(held);
        assert!(heap.allocate(4 << 20).is_ok());
    }

    #[test]
    fn more_than_the_machine_has_is_refused_before_any_is_taken() {
        let heap = Heap::alone(0, DYNAMIC);
        for bytes in [machine::total_memory(), 1 << 53] {
            assert!(heap.allocate(bytes).err().unwrap().message.contains(" of memory"));
        }
        assert_eq!(heap.pages.committed(), 0);
    }

    #[test]
    fn blocks_are_found_only_while_they_live() {
        let heap = Heap::alone(0, DYNAMIC);
        let block = heap.allocate(100).unwrap();
        let id = block.id();
        assert_eq!(heap.block_holding(block.span().slice(8, 92).unwrap()).map(|found| found.1), Some(8));
        assert!(heap.block_holding(Span::of(&mut [0u8; 8])).is_none());
        assert!(heap.block(id).is_some() && heap.block(BlockId { offset: id.offset + 1, ..id }).is_none());
        drop(block);
        assert!(heap.block(id).is_none());
        let successor = heap.allocate(100).unwrap();
        assert_eq!(successor.id().offset, id.offset);
        assert!(heap.block(id).is_none());
    }

    #[test]
    fn a_drop_hook_ends_with_its_block_and_a_held_extent_is_not_reused() {
        let heap = Heap::alone(0, DYNAMIC);
        let block = heap.allocate(100).unwrap();
        let hook = Arc::downgrade(block.drop_hook::<Arc<()>>());
        let (offset, in_flight) = (block.offset(), block.extent().clone());
        assert!(hook.upgrade().is_some());
        drop(block);
        assert!(hook.upgrade().is_none());
        assert_ne!(heap.allocate(100).unwrap().offset(), offset);
        drop(in_flight);
        assert_eq!(heap.allocate(100).unwrap().offset(), offset);
    }
}
