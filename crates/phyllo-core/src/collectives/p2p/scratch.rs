//! The heap memory that a running collective opens to its peers.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use crate::Result;
use crate::memory::heap::{Block, Heap};

const SPARE_BLOCKS: usize = 4;

/// What all of a PE's teams share.
#[derive(Default)]
pub struct ScratchPool {
    /// From the longest to the shortest.
    spare: RefCell<Vec<Arc<Block>>>,
    /// The memory of collectives that failed. A peer may yet write to it, so it is never reused.
    quarantine: RefCell<Vec<Arc<Block>>>,
    /// Counts the pre-posted buffers: each holds a clone, so the strong count less one is their number.
    pub(super) preposted: Rc<()>,
}

/// One team's memory in use. Whatever is still in use when the team ends goes to the quarantine.
pub struct Scratch {
    pub pool: Rc<ScratchPool>,
    taken: RefCell<Vec<Arc<Block>>>,
    /// Blocks that are not the pool's, such as the program's own data.
    held: RefCell<Vec<Arc<Block>>>,
}

impl Scratch {
    pub fn new(pool: Rc<ScratchPool>) -> Scratch {
        Scratch { pool, taken: RefCell::default(), held: RefCell::default() }
    }

    pub fn take(&self, heap: &Arc<Heap>, bytes: usize) -> Result<Arc<Block>> {
        let mut spare = self.pool.spare.borrow_mut();
        let block = match spare.iter().rposition(|block| block.span().len() >= bytes) {
            Some(index) => spare.remove(index),
            None => heap.allocate_scratch(bytes.next_power_of_two())?,
        };
        self.taken.borrow_mut().push(block.clone());
        Ok(block)
    }

    pub fn hold(&self, block: Arc<Block>) {
        self.held.borrow_mut().push(block);
    }

    /// How many blocks are taken, for `release_after`.
    pub fn mark(&self) -> usize {
        self.taken.borrow().len()
    }

    /// Returns the blocks taken since `mark` to the pool.
    #[inline]
    pub fn release_after(&self, mark: usize) {
        let mut taken = self.taken.borrow_mut();
        if taken.len() > mark {
            let mut spare = self.pool.spare.borrow_mut();
            spare.extend(taken.drain(mark..));
            spare.sort_by_key(|block| std::cmp::Reverse(block.span().len()));
            spare.truncate(SPARE_BLOCKS);
        }
    }

    #[inline]
    pub fn release_all(&self) {
        self.held.borrow_mut().clear();
        self.release_after(0);
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.pool.quarantine.borrow_mut().extend(self.held.take().into_iter().chain(self.taken.take()));
    }
}
