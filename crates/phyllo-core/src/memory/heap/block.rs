//! Allocations, and the directory in which a peer's request finds them.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};

use bytemuck::{Pod, Zeroable};
use parking_lot::Mutex;
use phyllo_kernels::span::Span;

use super::pages::Extent;

/// What a request names a block by. The offset alone would also name a later block in the same place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct BlockId {
    pub offset: u64,
    pub serial: u64,
}

/// One allocation.
pub struct Block {
    extent: Arc<Extent>,
    len: usize,
    /// How many allocations came before this one, modulo 2³².
    pub serial: u32,
    directory: Arc<Directory>,
    drop_hook: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl Block {
    pub fn id(&self) -> BlockId {
        BlockId { offset: self.offset() as u64, serial: self.serial.into() }
    }

    /// The pages under the block. A transfer in flight holds them, so they are not reused if the block is freed.
    pub fn extent(&self) -> &Arc<Extent> {
        &self.extent
    }

    /// Where the block lies in its PE's heap.
    #[inline]
    pub fn offset(&self) -> usize {
        self.extent.offset()
    }

    #[inline]
    pub fn span(&self) -> Span<'_> {
        self.extent.span().slice(0, self.len).expect("a block lies in its extent")
    }

    /// A value of a higher layer, such as a memory registration, that is made at the first call and dropped with the
    /// block. A block has room for one, so every call must name the same type.
    pub fn drop_hook<H: Any + Default + Send + Sync>(&self) -> &H {
        let hook = self.drop_hook.get_or_init(|| Box::<H>::default());
        hook.downcast_ref().expect("a block has one type of drop hook")
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.directory.blocks.lock().remove(&self.offset());
        self.directory.used.fetch_sub(self.extent.data_bytes(), Relaxed);
    }
}

/// A heap's live blocks.
#[derive(Default)]
pub struct Directory {
    /// By offset.
    blocks: Mutex<BTreeMap<usize, Weak<Block>>>,
    used: AtomicUsize,
}

impl Directory {
    pub fn insert(self: &Arc<Self>, extent: Extent, len: usize, serial: u32) -> Arc<Block> {
        self.used.fetch_add(extent.data_bytes(), Relaxed);
        let (extent, directory) = (Arc::new(extent), self.clone());
        let block = Arc::new(Block { extent, len, serial, directory, drop_hook: OnceLock::new() });
        self.blocks.lock().insert(block.offset(), Arc::downgrade(&block));
        block
    }

    /// The last block that starts no later than `offset`.
    pub fn at_or_before(&self, offset: usize) -> Option<Arc<Block>> {
        self.blocks.lock().range(..=offset).next_back()?.1.upgrade()
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }
}
