//! The calls of JavaScript's progress loop.

use napi::bindgen_prelude::*;
use napi_derive::napi;
use phyllo_core::comm::Patience;
use phyllo_core::comm::progress::refresh;
use phyllo_core::comm::queues::FAILED_WORLDS;
use phyllo_core::memory::host::{CONTROL_BYTES, LocalPeer};
use phyllo_core::transport::shm::message_slots;
use phyllo_kernels::span::Span;

use crate::elements::{Elements, lend};
use crate::error::guard;
use crate::view::View;
use crate::world::with_comm;

/// Codes as in `Patience` of `src/runtime/tasks.ts`.
#[inline]
pub fn patience(code: u32) -> Patience {
    match code {
        0 => Patience::None,
        1 => Patience::Brief,
        2 => Patience::Blocking,
        _ => Patience::Parking,
    }
}

/// The registers, the progress engine's words and the inbox.
#[napi(ts_return_type = "ArrayBuffer")]
pub fn exchange_area() -> Result<View> {
    with_comm(|comm| View::new(comm.exchange.clone(), |block| Ok(block.span())))
}

/// One u32, which is not zero while a world of this process has failed and is still open.
#[napi(ts_return_type = "ArrayBuffer")]
pub fn failed_worlds() -> Result<View> {
    guard(|| View::new((), |()| Ok(Span::of_atom(&FAILED_WORLDS))))
}

/// Its arguments and results are in the exchange area.
#[napi]
pub fn poll() -> Result<()> {
    with_comm(|comm| comm.poll())
}

/// Sends the first `length` bytes on the message channel.
#[napi(ts_args_type = "pe: number, bytes: Uint8Array, length: number")]
pub fn submit(pe: u32, bytes: Elements, length: u32) -> Result<()> {
    with_comm(|comm| bytes.span().slice(0, length as usize)?.with_bytes(|bytes| comm.submit(pe, bytes)))
}

/// Sends the batch in the exchange area.
#[napi]
pub fn submit_small() -> Result<()> {
    with_comm(|comm| comm.submit_small())
}

/// Returns the code of a `Step`.
#[napi(
    ts_args_type = "task: number, patience: number, a?: ArrayBufferView, b?: ArrayBufferView, c?: ArrayBufferView, d?: ArrayBufferView"
)]
pub fn step(
    task: i64,
    wait: u32,
    a: Option<Elements>,
    b: Option<Elements>,
    c: Option<Elements>,
    d: Option<Elements>,
) -> Result<u32> {
    let buffers = lend([a.as_ref(), b.as_ref(), c.as_ref(), d.as_ref()]);
    with_comm(|comm| Ok(comm.step(task as u64, patience(wait), buffers)? as u32))
}

/// The number of a parked task that needs steps again, or 0.
#[napi]
pub fn take_woken() -> Result<f64> {
    with_comm(|comm| Ok(comm.take_woken().unwrap_or(0) as f64))
}

/// True if cancelled tasks have left reads, writes or atomics under way.
#[napi]
pub fn cancel(task: i64) -> Result<bool> {
    with_comm(|comm| {
        comm.cancel(task as u64);
        Ok(comm.has_abandoned())
    })
}

/// Starts a task that ends when those have. Returns its number, or 0 if it is done.
#[napi]
pub fn await_abandoned() -> Result<f64> {
    with_comm(|comm| {
        let owner = comm.clone();
        Ok(comm.spawn(async move { owner.await_abandoned().await }, Patience::None, lend([]))? as f64)
    })
}

/// Forgets the watched elements.
#[napi]
pub fn unwatch() -> Result<()> {
    with_comm(|comm| {
        comm.unwatch();
        Ok(())
    })
}

/// Before `sleep`: also wakes JavaScript when `elements` differ from `seen`.
#[napi(ts_args_type = "elements: ArrayBufferView, seen: ArrayBufferView")]
pub fn watch_elements(elements: Elements, seen: Elements) -> Result<()> {
    with_comm(|comm| comm.watch_elements(elements.span(), seen.bytes()))
}

/// Brings `seen` up to date with `elements`. Returns how many differed, and leaves their indices in `changed`.
#[napi(ts_args_type = "elements: ArrayBufferView, seen: ArrayBufferView, changed: Uint16Array")]
pub fn refresh_elements(elements: Elements, seen: Elements, changed: Elements) -> Result<u32> {
    guard(|| Ok(refresh(elements.dtype.width(), elements.span(), seen.span(), changed.span().cells()?)? as u32))
}

#[napi]
pub fn sleep(watching: bool) -> Result<bool> {
    with_comm(|comm| Ok(comm.sleep(watching)))
}

/// The control words of a mapped PE.
#[napi(ts_return_type = "ArrayBuffer")]
pub fn control_area(pe: u32) -> Result<View> {
    with_comm(|comm| View::new(comm.host.require_mapped(pe)?.heap.clone(), |heap| heap.span().slice(0, CONTROL_BYTES)))
}

/// The cursors and slots of the message channel between two mapped PEs. A ring of this PE's is read from then on.
#[napi(ts_return_type = "ArrayBuffer")]
pub fn message_ring(from: u32, to: u32) -> Result<View> {
    with_comm(|comm| {
        let (sender, receiver) = (comm.host.require_mapped(from)?.rank, comm.host.require_mapped(to)?);
        if from == comm.host.pe {
            comm.queues().transports.shm.introduce_to(receiver);
        }
        View::new(receiver.heap.clone(), |heap| message_slots(heap, sender))
    })
}

/// Wakes a mapped PE that sleeps until a frame comes.
#[napi]
pub fn rouse(pe: u32) -> Result<()> {
    with_comm(|comm| comm.host.require_mapped(pe).map(LocalPeer::ring_if_armed))
}

/// Wakes a mapped PE that sleeps until its memory changes.
#[napi]
pub fn nudge(pe: u32) -> Result<()> {
    with_comm(|comm| comm.host.require_mapped(pe).map(LocalPeer::nudge))
}

/// How many frames wait for a task, and how many requests for an answer. Tests look for leaks with it.
#[napi]
pub fn mailbox_entries() -> Result<f64> {
    with_comm(|comm| Ok(comm.queues().mailbox.entries() as f64))
}
