//! The calls by which JavaScript steps tasks, sleeps, and reaches its local peers.

use napi::bindgen_prelude::*;
use napi_derive::napi;
use phyllo_core::comm::{FAILED_WORLDS, WaitMode, refresh};
use phyllo_core::memory::host::{CONTROL_BYTES, LocalPeer};
use phyllo_core::transport::shm::message_slots;
use phyllo_kernels::span::Span;

use crate::elements::{Elements, lend};
use crate::error::guard;
use crate::view::View;
use crate::world::{with_comm, with_world};

#[inline]
pub fn wait_mode(code: u32) -> WaitMode {
    WaitMode::ALL.get(code as usize).copied().unwrap_or(WaitMode::NoWait)
}

/// One u32, which is not zero while a world of this process has failed and is still open.
#[napi(ts_return_type = "ArrayBuffer")]
pub fn failed_worlds() -> Result<View> {
    guard(|| View::new((), |()| Ok(Span::of_atom(&FAILED_WORLDS))))
}

/// Returns the code of a `Step`.
#[napi(
    ts_args_type = "task: number, mode: number, a?: ArrayBufferView, b?: ArrayBufferView, c?: ArrayBufferView, d?: ArrayBufferView"
)]
pub fn step(
    task: i64,
    mode: u32,
    a: Option<Elements>,
    b: Option<Elements>,
    c: Option<Elements>,
    d: Option<Elements>,
) -> Result<u32> {
    let buffers = lend([a.as_ref(), b.as_ref(), c.as_ref(), d.as_ref()]);
    with_world(|world| Ok(world.executor.step(task as u64, wait_mode(mode), buffers)? as u32))
}

/// The number of a parked task that needs steps again, or 0.
#[napi]
pub fn take_woken() -> Result<f64> {
    with_world(|world| Ok(world.executor.take_woken().unwrap_or(0) as f64))
}

/// Drops a task. True if cancelled tasks have left reads, writes or atomics under way.
#[napi]
pub fn cancel(task: i64) -> Result<bool> {
    with_world(|world| {
        world.executor.cancel(task as u64);
        Ok(world.comm.has_abandoned())
    })
}

/// Starts a task that ends once no cancelled task has an operation under way. Returns its number, or 0 if it is done.
#[napi]
pub fn await_abandoned() -> Result<f64> {
    with_world(|world| {
        let comm = world.comm.clone();
        let task = async move { comm.until(|| Ok((!comm.has_abandoned()).then_some(()))).await };
        Ok(world.executor.spawn(task, WaitMode::NoWait, lend([]))? as f64)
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
    with_comm(|comm| comm.watch_elements(elements.span(), seen.span().into()))
}

/// Brings `seen` up to date with `elements`. Returns how many differed, and leaves their indices in `changed`.
#[napi(ts_args_type = "elements: ArrayBufferView, seen: ArrayBufferView, changed: Uint16Array")]
pub fn refresh_elements(elements: Elements, seen: Elements, changed: Elements) -> Result<u32> {
    guard(|| Ok(refresh(elements.dtype.width(), elements.span(), seen.span(), changed.span().elements()?)? as u32))
}

/// Hands progress to its thread, until a message or, with `on_events`, any event. False if one has come already.
#[napi]
pub fn sleep(on_events: bool) -> Result<bool> {
    with_comm(|comm| Ok(comm.sleep(on_events)))
}

/// The control words of a mapped PE.
#[napi(ts_return_type = "ArrayBuffer")]
pub fn control_area(pe: u32) -> Result<View> {
    with_comm(|comm| View::new(comm.host.require_mapped(pe)?.heap.clone(), |heap| heap.span().slice(0, CONTROL_BYTES)))
}

/// The cursors and slots of the message channel between two mapped PEs. If this PE is the sender, the receiver starts to poll the ring.
#[napi(ts_return_type = "ArrayBuffer")]
pub fn message_ring(from: u32, to: u32) -> Result<View> {
    with_comm(|comm| {
        let (sender, receiver) = (comm.host.require_mapped(from)?.rank, comm.host.require_mapped(to)?);
        if from == comm.host.pe {
            comm.connect(receiver);
        }
        View::new(receiver.heap.clone(), |heap| message_slots(heap, sender))
    })
}

/// Wakes a mapped PE that sleeps until a frame comes.
#[napi]
pub fn wake_for_frame(pe: u32) -> Result<()> {
    with_comm(|comm| comm.host.require_mapped(pe).map(LocalPeer::ring_if_armed))
}

/// Wakes a mapped PE that sleeps until its memory changes.
#[napi]
pub fn wake_for_write(pe: u32) -> Result<()> {
    with_comm(|comm| comm.host.require_mapped(pe).map(LocalPeer::ring_if_watching))
}

/// How many frames wait for a task, and how many requests for an answer. Tests look for leaks with it.
#[napi]
pub fn mailbox_entries() -> Result<f64> {
    with_comm(|comm| Ok(comm.queues().mailbox.entries() as f64))
}
