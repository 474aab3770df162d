//! At the top of the tree, a result goes straight back to the member whose piece completed it. If the pass that
//! combines it also leaves it where that piece arrived, it can be sent from there, with no copy to registered memory.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::sync::Arc;

use crate::memory::heap::Block;

/// A range of the data, and where a copy of it lies.
struct Kept {
    range: Range<usize>,
    block: Arc<Block>,
    offset: usize,
}

#[derive(Default)]
pub struct Echo {
    wanted: Cell<bool>,
    copies: RefCell<Vec<Kept>>,
}

impl Echo {
    /// Forgets all copies. While it is on, what is combined must be final.
    pub fn switch(&self, on: bool) {
        self.wanted.set(on);
        self.copies.borrow_mut().clear();
    }

    pub fn is_wanted(&self) -> bool {
        self.wanted.get()
    }

    pub fn keep(&self, range: &Range<usize>, block: &Arc<Block>, offset: usize) {
        self.copies.borrow_mut().push(Kept { range: range.clone(), block: block.clone(), offset });
    }

    pub fn of(&self, piece: &Range<usize>) -> Option<(Arc<Block>, usize)> {
        self.copies.borrow().iter().find(|kept| kept.range == *piece).map(|kept| (kept.block.clone(), kept.offset))
    }
}
