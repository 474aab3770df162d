//! Heap memory: plain buffers, and windows that other PEs reach.

use napi::bindgen_prelude::*;
use napi_derive::napi;
use phyllo_core::memory::heap::{HeapFile, HeapSettings, machine};
use phyllo_core::memory::window::Window;
use phyllo_core::rma;
use phyllo_core::transport::shm;

use crate::elements::Elements;
use crate::error::guard;
use crate::view::View;
use crate::world::with_world;

/// A size or offset. A negative one becomes too large for any check to pass.
#[inline]
pub fn size(value: i64) -> usize {
    usize::try_from(value).unwrap_or(1 << 62).min(1 << 62)
}

#[napi(object)]
pub struct AvailableMemory {
    pub bytes: f64,
    /// "the machine" or "the control group".
    pub source: String,
}

/// What allocations are checked against, for `phyllo doctor`.
#[napi]
pub fn available_memory() -> Result<AvailableMemory> {
    guard(|| {
        let available = machine::available_memory()?;
        Ok(AvailableMemory { bytes: available.bytes as f64, source: available.source.into() })
    })
}

#[napi(object)]
pub struct HeapCapacity {
    pub bytes: f64,
    /// The process limit that sets it, if one does, and how to raise that.
    pub limit: Option<String>,
}

/// How far the dynamic heap of each of `pes` PEs like this process could grow, for `phyllo doctor`.
#[napi]
pub fn heap_capacity(pes: u32, mapped: bool) -> Result<HeapCapacity> {
    guard(|| {
        let file = HeapFile::new(0, pes as usize, HeapSettings { size: 0, fixed: false }, shm::reserved_bytes)?;
        let layout = file.layout(file.sharing(&vec![file.bounds; pes as usize], mapped))?;
        Ok(HeapCapacity { bytes: layout.data.len() as f64, limit: layout.limit })
    })
}

/// Zero-filled heap memory, which the garbage collector frees.
#[napi(ts_return_type = "ArrayBuffer")]
pub fn heap_buffer(bytes: i64) -> Result<View> {
    with_world(|world| View::new(world.comm.heap.allocate(size(bytes))?, |block| Ok(block.span())))
}

/// Returns the window's number. Without `bytes`, this PE holds no part of it.
#[napi]
pub fn window_create(bytes: Option<i64>) -> Result<f64> {
    with_world(|world| {
        let block = bytes.map(|bytes| world.comm.heap.allocate(size(bytes))).transpose()?;
        Ok(world.windows.insert(Window::new(block)) as f64)
    })
}

/// What other PEs need to reach this PE's part. With `required`, it is an error if it cannot be registered for RMA.
#[napi]
pub fn window_describe(window: i64, required: bool) -> Result<Uint8Array> {
    with_world(|world| {
        let part = rma::describe(&world.comm, &*world.windows.get(window as u64)?, required)?;
        Ok(bytemuck::bytes_of(&part).to_vec().into())
    })
}

#[napi(ts_args_type = "window: number, descriptions: Uint8Array")]
pub fn window_connect(window: i64, descriptions: Elements) -> Result<()> {
    with_world(|world| {
        world.windows.get(window as u64)?.connect(&world.comm.host, &world.comm.heap, &descriptions.span().to_vec())
    })
}

#[napi]
pub fn window_free(window: i64) -> Result<()> {
    with_world(|world| {
        world.windows.remove(window as u64);
        Ok(())
    })
}

/// Bytes of this PE's part, for users: the memory is not reused while the buffer lives.
#[napi(ts_return_type = "ArrayBuffer")]
pub fn window_local(window: i64, offset: i64, bytes: i64) -> Result<View> {
    with_world(|world| {
        let block = world.windows.get(window as u64)?.own_block()?.clone();
        View::new(block, |block| block.span().slice(size(offset), size(bytes)))
    })
}

/// The first bytes of a mapped PE's part, for Phyllo's own use until the window is freed.
#[napi(ts_return_type = "ArrayBuffer")]
pub fn window_mapped(window: i64, part: u32, bytes: i64) -> Result<View> {
    with_world(|world| {
        let part = world.windows.get(window as u64)?.part(part as usize)?;
        let heap = world.comm.host.require_mapped(part.pe)?.heap.clone();
        View::new(heap, |heap| heap.span().slice(part.offset as usize, part.len as usize)?.slice(0, size(bytes)))
    })
}
