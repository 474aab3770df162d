//! The yield budget of a task that computes for long.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use phyllo_kernels::budget::{Budget, QUANTUM};

use crate::comm::Comm;

/// Lets JavaScript's handlers and timers run after each quantum of work.
pub struct YieldBudget {
    comm: Rc<Comm>,
    spent: Cell<usize>,
}

impl YieldBudget {
    pub fn new(comm: Rc<Comm>) -> Self {
        YieldBudget { comm, spent: Cell::new(0) }
    }
}

impl Budget for YieldBudget {
    #[inline]
    async fn spend(&self, work: usize) {
        let earlier = self.spent.replace(self.spent.get() + work);
        if earlier > 0 && earlier + work > QUANTUM {
            self.spent.set(work);
            self.comm.yield_now().await;
        }
    }
}

/// Cuts `0..len` into ranges of `size`, between which a loop can yield.
pub fn blocks(len: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(size).map(move |first| first..len.min(first + size))
}
