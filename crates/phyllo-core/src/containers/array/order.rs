//! Program order: one PE's operations on an array reach each element in the order of their calls.
//!
//! Only the oldest operation that has work left may issue any. Requests to one PE keep their order, so the next
//! operation need not wait for the replies.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

/// Both queues hold operations' numbers, which ascend.
#[derive(Default)]
pub struct ProgramOrder {
    issuing: RefCell<VecDeque<u64>>,
    unfinished: RefCell<VecDeque<u64>>,
    last: Cell<u64>,
    /// Whether an operation has failed or timed out with requests in flight, which later RDMA must not overtake.
    pub abandoned_requests: Cell<bool>,
    /// Whether one has done so with RDMA in flight, which nothing later may overtake.
    pub abandoned_rdma: Cell<bool>,
}

/// One operation's place in the order, which it leaves when this is dropped.
pub struct Place<'a> {
    order: &'a ProgramOrder,
    number: u64,
}

impl ProgramOrder {
    pub fn join(&self) -> Place<'_> {
        self.last.update(|last| last + 1);
        for queue in [&self.issuing, &self.unfinished] {
            queue.borrow_mut().push_back(self.last.get());
        }
        Place { order: self, number: self.last.get() }
    }
}

impl Place<'_> {
    pub fn may_issue(&self) -> bool {
        self.order.issuing.borrow().front() == Some(&self.number)
    }

    /// Whether every earlier operation has had all its replies.
    pub fn is_oldest(&self) -> bool {
        self.order.unfinished.borrow().front() == Some(&self.number)
    }

    /// Lets the next operation issue its work.
    pub fn stop_issuing(&self) {
        self.leave(&self.order.issuing);
    }

    fn leave(&self, queue: &RefCell<VecDeque<u64>>) {
        let mut queue = queue.borrow_mut();
        if let Ok(index) = queue.binary_search(&self.number) {
            queue.remove(index);
        }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.stop_issuing();
        self.leave(&self.order.unfinished);
    }
}
