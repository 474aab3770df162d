//! At the top of the tree, a result goes straight back to the member whose piece completed it. If the pass that
//! combines it also leaves it where that piece arrived, it can be sent from there, with no copy to registered memory.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::sync::Arc;

use crate::heap::Block;

#[derive(Default)]
pub struct Echo {
    wanted: Cell<bool>,
    /// Ranges of the data, each with the block that holds a copy, and where in it.
    copies: RefCell<Vec<(Range<usize>, Arc<Block>, usize)>>,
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
        self.copies.borrow_mut().push((range.clone(), block.clone(), offset));
    }

    pub fn of(&self, piece: &Range<usize>) -> Option<(Arc<Block>, usize)> {
        self.copies.borrow().iter().find(|copy| copy.0 == *piece).map(|copy| (copy.1.clone(), copy.2))
    }
}
