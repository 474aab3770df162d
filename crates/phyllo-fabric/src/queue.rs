//! Posts operations and reads their completions.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use crate::sys::*;
use crate::{Atomic, AtomicOp, Endpoint, Error, ErrorKind, Peer, Result, Span, Window};

/// A byte of a peer's registered memory. The peer's provider checks the key and the range.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub peer: Peer,
    pub window: Window,
    pub offset: u64,
}

impl Target {
    fn address(&self) -> u64 {
        self.window.base.wrapping_add(self.offset)
    }
}

/// Operations keep no order among themselves.
#[derive(Clone, Copy)]
pub enum Operation<'a> {
    /// Takes one send from any peer.
    Receive(Span<'a>),
    /// Completes when the span may be reused.
    Send(Peer, Span<'a>),
    /// Completes when the bytes are visible at the target.
    Write(Target, Span<'a>),
    /// A write that completes when the span may be reused. The target gets the number as a `SIGNAL` once it has the
    /// bytes. Only for an endpoint that `has_signals`.
    Signal(Target, Span<'a>, u64),
    Read(Target, Span<'a>),
    Atomic(Target, Atomic),
}

/// The token of a peer's `Operation::Signal`, whose number is the result.
pub const SIGNAL: u64 = u64::MAX;

#[derive(Clone, Debug)]
pub struct Completion {
    /// As given to `post`.
    pub token: u64,
    /// A receive's length, or an atomic's previous value.
    pub result: Result<u64>,
}

impl Endpoint {
    /// Over TCP, where a signal saves two system calls on each side. Others may lack them, or carry only 32 bits.
    pub fn has_signals(&self) -> bool {
        self.offer().is_tcp()
    }

    /// False means that there is no room now: `poll`, and try again. To a dead peer that can go on for ever.
    pub fn post(&mut self, operation: Operation<'_>, token: u64) -> Result<bool> {
        let span = match operation {
            Operation::Receive(span) | Operation::Send(_, span) => Some(span),
            Operation::Write(_, span) | Operation::Signal(_, span, _) | Operation::Read(_, span) => Some(span),
            Operation::Atomic(..) => None,
        };
        if let Some(span) = span {
            assert!(self.registry.owns(span.registration), "a span belongs to another endpoint");
            assert!(0 < span.length && span.length <= self.max_transfer(), "a span is empty or too long");
        } else {
            assert!(self.offer().atomics, "the endpoint has no atomics");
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
        (slot.token, slot.awaited, slot.held) = (token, 1, span.map(|span| span.registration.clone()));
        if let (true, Operation::Write(target, span)) = (self.reads_back, operation) {
            slot.read_back = Some(Target { offset: target.offset + span.length as u64 - 1, ..target });
            slot.awaited = 2;
            if self.read_back(index) != 0 {
                self.unconfirmed.push(index);
            }
        }
        Ok(true)
    }

    fn start(&mut self, operation: Operation<'_>, index: usize) -> (&'static str, c_int) {
        let (ep, pinned, own) = (self.ep.raw(), self.slots.pinned(index), self.slots.memory.descriptor());
        let parts = |span: Span<'_>| (span.start.cast::<c_void>(), span.length, span.registration.descriptor());
        // SAFETY: each arm is the header's inline function of that name. The slot is free, and until the completion
        // it holds the context, the vectors, the operands and the span's registration.
        let (call, code) = unsafe {
            let context = (&raw mut (*pinned).context).cast();
            (*pinned).result = 0;
            match operation {
                Operation::Receive(span) => {
                    let (start, length, descriptor) = parts(span);
                    ("fi_recv", ((*(*ep).msg).recv)(ep, start, length, descriptor, FI_ADDR_UNSPEC, context))
                }
                Operation::Send(peer, span) => {
                    let (start, length, descriptor) = parts(span);
                    ("fi_send", ((*(*ep).msg).send)(ep, start, length, descriptor, peer.0, context))
                }
                Operation::Read(from, span) => {
                    let ((start, length, descriptor), read) = (parts(span), (*(*ep).rma).read);
                    (
                        "fi_read",
                        read(ep, start, length, descriptor, from.peer.0, from.address(), from.window.key, context),
                    )
                }
                Operation::Write(to, span) | Operation::Signal(to, span, _) => {
                    let (flags, data) = match operation {
                        Operation::Signal(.., number) => (FI_REMOTE_CQ_DATA | FI_INJECT_COMPLETE, number),
                        _ => (if self.reads_back { 0 } else { FI_DELIVERY_COMPLETE }, 0),
                    };
                    let (iov_base, iov_len, descriptor) = parts(span);
                    (*pinned).local = libc::iovec { iov_base, iov_len };
                    (*pinned).remote = fi_rma_iov { addr: to.address(), len: iov_len, key: to.window.key };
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
                    let (peer, address, key) = (at.peer.0, at.address(), at.window.key);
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

    /// A connection serves a read after the writes before it, so one byte confirms them.
    fn read_back(&mut self, index: usize) -> c_int {
        let from = self.slots.slot(index).read_back.expect("the slot holds a write");
        let (ep, pinned, own) = (self.ep.raw(), self.slots.pinned(index), self.slots.memory.descriptor());
        // SAFETY: this is `fi_read`, into a word and with a context that the slot's write does not use.
        unsafe {
            let (into, context) = ((&raw mut (*pinned).operand).cast(), (&raw mut (*pinned).second_context).cast());
            ((*(*ep).rma).read)(ep, into, 1, own, from.peer.0, from.address(), from.window.key, context) as c_int
        }
    }

    /// Drives the provider and appends what has completed. An error here is one that names no operation.
    pub fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<()> {
        let cq = self.domain.cq.raw();
        let mut entries = [const { MaybeUninit::<fi_cq_data_entry>::uninit() }; 32];
        // SAFETY: this is `fi_cq_read`, with the array's true length.
        let count = unsafe { ((*(*cq).ops).read)(cq, entries.as_mut_ptr().cast(), entries.len()) } as c_int;
        self.wakers.set_muted(true);
        for entry in &entries[..count.max(0) as usize] {
            // SAFETY: the call filled that many.
            let entry = unsafe { entry.assume_init_ref() };
            // A send can carry such data too, and is a receive like any other.
            if entry.flags & (FI_REMOTE_CQ_DATA | FI_RECV) == FI_REMOTE_CQ_DATA {
                completions.push(Completion { token: SIGNAL, result: Ok(entry.data) });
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
            completions.push(Completion { token: slot.token, result: slot.error.map_or(Ok(value), Err) });
        }
    }
}
