//! Posts operations and reads their completions.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use crate::atomic::AtomicOp;
use crate::endpoint::Endpoint;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::LocalBuffer;
use crate::operation::{Completion, Operation, SIGNAL, Target};
use crate::sys::*;

impl Endpoint {
    /// True over TCP, where a signal saves two system calls on each side. Other providers may lack remote CQ data, or
    /// carry only 32 bits of it.
    pub fn has_signals(&self) -> bool {
        self.provider().is_tcp()
    }

    /// False means that there is no room now: `poll`, and try again. To a dead peer that can go on for ever.
    pub fn post(&mut self, operation: Operation<'_>, id: u64) -> Result<bool> {
        let buffer = match operation {
            Operation::Receive(buffer) | Operation::Send(_, buffer) => Some(buffer),
            Operation::Write(_, buffer) | Operation::Signal(_, buffer, _) | Operation::Read(_, buffer) => Some(buffer),
            Operation::Atomic(..) => None,
        };
        if let Some(buffer) = buffer {
            assert!(self.registry.owns(buffer.registration), "a buffer belongs to another endpoint");
            assert!(0 < buffer.length && buffer.length <= self.max_transfer(), "a buffer is empty or too long");
        } else {
            assert!(self.provider().atomics, "the endpoint has no atomics");
        }
        let Some(index) = self.slots.take(matches!(operation, Operation::Receive(_))) else { return Ok(false) };
        let (call, code) = self.start(operation, index);
        if code != 0 {
            self.slots.release(index);
            return if code == -FI_EAGAIN {
                Ok(false)
            } else {
                Err(self.library.error(ErrorKind::Transfer, call, code))
            };
        }
        let slot = self.slots.slot(index);
        (slot.id, slot.awaited, slot.held) = (id, 1, buffer.map(|buffer| buffer.registration.clone()));
        if let (true, Operation::Write(target, buffer)) = (self.reads_back, operation) {
            slot.read_back = Some(Target { offset: target.offset + buffer.length as u64 - 1, ..target });
            slot.awaited = 2;
            if self.read_back(index) != 0 {
                self.unconfirmed.push(index);
            }
        }
        Ok(true)
    }

    fn start(&mut self, operation: Operation<'_>, index: usize) -> (&'static str, c_int) {
        let (ep, pinned, own) = (self.ep.raw(), self.slots.pinned(index), self.slots.memory.descriptor());
        let parts =
            |buffer: LocalBuffer<'_>| (buffer.start.cast::<c_void>(), buffer.length, buffer.registration.descriptor());
        // SAFETY: each arm is the header's inline function of that name. The slot is free, and until the completion
        // it holds the context, the vectors, the operands and the buffer's registration.
        let (call, code) = unsafe {
            let context = (&raw mut (*pinned).context).cast();
            (*pinned).result = 0;
            match operation {
                Operation::Receive(buffer) => {
                    let (start, length, descriptor) = parts(buffer);
                    ("fi_recv", ((*(*ep).msg).recv)(ep, start, length, descriptor, FI_ADDR_UNSPEC, context))
                }
                Operation::Send(peer, buffer) => {
                    let (start, length, descriptor) = parts(buffer);
                    ("fi_send", ((*(*ep).msg).send)(ep, start, length, descriptor, peer.0, context))
                }
                Operation::Read(from, buffer) => {
                    let ((start, length, descriptor), read) = (parts(buffer), (*(*ep).rma).read);
                    (
                        "fi_read",
                        read(ep, start, length, descriptor, from.peer.0, from.address(), from.remote.key, context),
                    )
                }
                Operation::Write(to, buffer) | Operation::Signal(to, buffer, _) => {
                    let (flags, data) = match operation {
                        Operation::Signal(.., number) => (FI_REMOTE_CQ_DATA | FI_INJECT_COMPLETE, number),
                        _ => (if self.reads_back { 0 } else { FI_DELIVERY_COMPLETE }, 0),
                    };
                    let (iov_base, iov_len, descriptor) = parts(buffer);
                    (*pinned).local = libc::iovec { iov_base, iov_len };
                    (*pinned).remote = fi_rma_iov { addr: to.address(), len: iov_len, key: to.remote.key };
                    (*pinned).descriptor = descriptor;
                    let message = fi_msg_rma {
                        msg_iov: &raw const (*pinned).local,
                        desc: &raw mut (*pinned).descriptor,
                        iov_count: 1,
                        addr: to.peer.0,
                        rma_iov: &raw const (*pinned).remote,
                        rma_iov_count: 1,
                        context,
                        data,
                    };
                    ("fi_writemsg", ((*(*ep).rma).writemsg)(ep, &message, FI_COMPLETION | flags))
                }
                Operation::Atomic(at, atomic) => {
                    ((*pinned).operand, (*pinned).expected) = (atomic.operand, atomic.expected);
                    let (operand, result) = ((&raw mut (*pinned).operand).cast(), (&raw mut (*pinned).result).cast());
                    let (peer, address, key) = (at.peer.0, at.address(), at.remote.key);
                    let (table, element, op) = (&*(*ep).atomic, atomic.element as c_int, atomic.op as c_int);
                    if atomic.op == AtomicOp::CompareExchange {
                        let (call, old) = (table.compwrite, (&raw mut (*pinned).expected).cast());
                        let code =
                            call(ep, operand, 1, own, old, own, result, own, peer, address, key, element, op, context);
                        ("fi_compare_atomic", code)
                    } else {
                        let call = table.readwrite;
                        (
                            "fi_fetch_atomic",
                            call(ep, operand, 1, own, result, own, peer, address, key, element, op, context),
                        )
                    }
                }
            }
        };
        (call, code as c_int)
    }

    /// Reads back a write's last byte. A connection serves a read after the writes before it, so that confirms them.
    fn read_back(&mut self, index: usize) -> c_int {
        let from = self.slots.slot(index).read_back.expect("the slot holds a write");
        let (ep, pinned, own) = (self.ep.raw(), self.slots.pinned(index), self.slots.memory.descriptor());
        // SAFETY: this is `fi_read`, into a word and with a context that the slot's write does not use.
        unsafe {
            let (into, context) = ((&raw mut (*pinned).operand).cast(), (&raw mut (*pinned).second_context).cast());
            ((*(*ep).rma).read)(ep, into, 1, own, from.peer.0, from.address(), from.remote.key, context) as c_int
        }
    }

    /// Drives the provider and appends what has completed. An error here is one that names no operation.
    pub fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<()> {
        let cq = self.domain.cq.raw();
        let mut entries = [const { MaybeUninit::<fi_cq_data_entry>::uninit() }; 32];
        // SAFETY: this is `fi_cq_read`, with the array's true length.
        let count = unsafe { ((*(*cq).ops).read)(cq, entries.as_mut_ptr().cast(), entries.len()) } as c_int;
        for entry in &entries[..count.max(0) as usize] {
            // SAFETY: the call filled that many.
            let entry = unsafe { entry.assume_init_ref() };
            // A stranger's send can carry remote CQ data too, and then is a receive like any other.
            if entry.flags & (FI_REMOTE_CQ_DATA | FI_RECV) == FI_REMOTE_CQ_DATA {
                completions.push(Completion { id: SIGNAL, result: Ok(entry.data) });
            } else if let Some(index) = self.slots.find(entry.op_context) {
                self.complete(index, Ok(entry.len), completions);
            }
        }
        if !self.unconfirmed.is_empty() {
            self.retry_read_backs(completions);
        }
        match -count {
            ..=0 | FI_EAGAIN => Ok(()),
            FI_EAVAIL => self.read_error(completions),
            _ => Err(self.library.error(ErrorKind::Transfer, "fi_cq_read", count)),
        }
    }

    #[cold]
    fn retry_read_backs(&mut self, completions: &mut Vec<Completion>) {
        for index in std::mem::take(&mut self.unconfirmed) {
            match -self.read_back(index) {
                0 => {}
                FI_EAGAIN => self.unconfirmed.push(index),
                code => {
                    self.complete(index, Err(self.library.error(ErrorKind::Transfer, "fi_read", code)), completions)
                }
            }
        }
    }

    #[cold]
    fn read_error(&mut self, completions: &mut Vec<Completion>) -> Result<()> {
        let cq = self.domain.cq.raw();
        // SAFETY: this is `fi_cq_readerr`. Zeroes are a valid entry, and the second is room for newer versions' fields.
        let (count, [entry, _]) = unsafe {
            let mut entries: [fi_cq_err_entry; 2] = std::mem::zeroed();
            (((*(*cq).ops).readerr)(cq, entries.as_mut_ptr(), 0), entries)
        };
        if count <= 0 {
            return Ok(());
        }
        let kind = if entry.err.abs() == FI_ETRUNC { ErrorKind::Truncated } else { ErrorKind::Transfer };
        let error = Error::new(kind, self.library.describe(entry.err));
        let Some(index) = self.slots.find(entry.op_context) else { return Err(error) };
        self.complete(index, Err(error), completions);
        Ok(())
    }

    fn complete(&mut self, index: usize, outcome: Result<usize>, completions: &mut Vec<Completion>) {
        let slot = self.slots.slot(index);
        slot.awaited -= 1;
        let length = outcome.unwrap_or_else(|error| {
            slot.error.get_or_insert(error);
            0
        });
        if slot.awaited == 0 {
            let slot = self.slots.release(index);
            // SAFETY: the provider is finished with the slot.
            let value = if slot.is_receive { length as u64 } else { unsafe { (*self.slots.pinned(index)).result } };
            completions.push(Completion { id: slot.id, result: slot.error.map_or(Ok(value), Err) });
        }
    }
}
