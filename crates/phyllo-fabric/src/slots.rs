//! The operations in flight. Their number is bounded, as verbs cannot detect an overrun of its queues.

use std::ffi::c_void;

use crate::error::Error;
use crate::memory::Registration;
use crate::operation::Target;
use crate::sys::*;

/// All of an operation that the provider may touch until it completes. It lies in registered memory.
#[repr(C, align(64))]
pub struct Pinned {
    pub context: fi_context2,
    /// For the read that confirms a write.
    pub second_context: fi_context2,
    pub operand: u64,
    pub expected: u64,
    pub result: u64,
    pub descriptor: *mut c_void,
    pub local: libc::iovec,
    pub remote: fi_rma_iov,
}

#[derive(Default)]
pub struct Slot {
    pub id: u64,
    pub is_receive: bool,
    /// Completions still to come; zero in a free slot.
    pub awaited: u8,
    pub error: Option<Error>,
    /// Keeps the operation's memory alive.
    pub held: Option<Registration>,
    /// The last byte of a write that is to be read back.
    pub read_back: Option<Target>,
}

pub struct Slots {
    pub memory: Registration,
    slots: Vec<Slot>,
    free_transmits: Vec<usize>,
    free_receives: Vec<usize>,
}

impl Slots {
    /// `memory` has room for a `Pinned` for each slot.
    pub fn new(memory: Registration, transmits: usize, receives: usize) -> Self {
        let count = transmits + receives;
        assert!(memory.bytes().len() >= count * size_of::<Pinned>());
        let slots = (0..count).map(|index| Slot { is_receive: index >= transmits, ..Slot::default() }).collect();
        Slots { memory, slots, free_transmits: (0..transmits).collect(), free_receives: (transmits..count).collect() }
    }

    fn free_list(&mut self, is_receive: bool) -> &mut Vec<usize> {
        if is_receive { &mut self.free_receives } else { &mut self.free_transmits }
    }

    pub fn take(&mut self, is_receive: bool) -> Option<usize> {
        self.free_list(is_receive).pop()
    }

    pub fn release(&mut self, index: usize) -> Slot {
        let is_receive = self.slots[index].is_receive;
        self.free_list(is_receive).push(index);
        std::mem::replace(&mut self.slots[index], Slot { is_receive, ..Slot::default() })
    }

    pub fn slot(&mut self, index: usize) -> &mut Slot {
        &mut self.slots[index]
    }

    pub fn pinned(&self, index: usize) -> *mut Pinned {
        self.memory.bytes().as_ptr().cast::<Pinned>().wrapping_add(index)
    }

    /// The slot in flight that a completion's context lies in. Providers report some errors with no context of ours.
    pub fn find(&self, context: *mut c_void) -> Option<usize> {
        let index = context.addr().checked_sub(self.pinned(0).addr())? / size_of::<Pinned>();
        (self.slots.get(index)?.awaited > 0).then_some(index)
    }
}
