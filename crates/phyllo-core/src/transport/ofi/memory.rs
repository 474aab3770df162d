//! Registered memory: buffers that are made when first needed, and blocks of the heap.

use std::ptr::NonNull;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use phyllo_fabric::{Access, Endpoint, Memory, Pages, Registration};

use super::wire::HEADER;
use crate::memory::heap::{Block, Extent};
use crate::transport::MAX_BODY;
use phyllo_kernels::span::Span;

pub const FRAME_BYTES: usize = HEADER + MAX_BODY;
/// A transfer from JavaScript's memory goes in pieces of this size, so that copying overlaps sending.
pub const PIECE_BYTES: usize = 512 << 10;
/// The same where sending is itself a copy by this core. Nothing overlaps then, and each operation has its cost.
pub const LARGE_PIECE_BYTES: usize = 2 << 20;
/// The sizes of buffers, each with how many outlast a trim.
const CLASSES: [(usize, usize); 4] = [(4096, 8), (FRAME_BYTES, 8), (PIECE_BYTES, 8), (LARGE_PIECE_BYTES, 2)];

/// Its own lock lets a block close its registration whichever locks its dropper holds.
pub type SharedEndpoint = Arc<Mutex<Endpoint>>;

// SAFETY: an extent is fixed, mapped while it lives, and reached only through spans.
unsafe impl Memory for Extent {
    fn bytes(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.span().start(), self.span().len())
    }
}

pub fn span_of(registration: &Registration) -> Span<'_> {
    let bytes = registration.bytes();
    // SAFETY: the registration keeps its memory, and its owner lends no references to it.
    unsafe { Span::from_raw(bytes.cast(), bytes.len()) }
}

pub fn new_buffer(endpoint: &SharedEndpoint, bytes: usize) -> phyllo_fabric::Result<Registration> {
    endpoint.lock().register(Pages::new(bytes)?, Access::Local)
}

/// A buffer is free when only the pool holds it, so one that a cancelled task leaves in flight is not reused.
/// The pool grows rather than waits: a blocking call must not depend on tasks that only JavaScript can step.
#[derive(Default)]
pub struct Pool([Vec<Registration>; CLASSES.len()]);

impl Pool {
    pub fn take(&mut self, endpoint: &SharedEndpoint, bytes: usize) -> phyllo_fabric::Result<Registration> {
        let class = CLASSES.partition_point(|&(size, _)| size < bytes);
        if let Some(free) = self.0[class].iter().find(|buffer| !buffer.is_shared()) {
            return Ok(free.clone());
        }
        let buffer = new_buffer(endpoint, CLASSES[class].0)?;
        self.0[class].push(buffer.clone());
        Ok(buffer)
    }

    pub fn trim(&mut self) {
        self.0.iter_mut().zip(CLASSES).for_each(|(buffers, (_, kept))| buffers.truncate(kept));
    }
}

/// A block's registrations, which end with it.
#[derive(Default)]
pub struct Registrations {
    remote: OnceLock<Registration>,
    /// None once it has failed.
    local: OnceLock<Option<Registration>>,
    endpoint: OnceLock<Weak<Mutex<Endpoint>>>,
}

impl Drop for Registrations {
    /// Returns the pages to the heap at once, so that the next allocation can have them.
    fn drop(&mut self) {
        (self.remote, self.local) = Default::default();
        if let Some(endpoint) = self.endpoint.get().and_then(Weak::upgrade) {
            endpoint.lock().collect();
        }
    }
}

fn register(endpoint: &SharedEndpoint, block: &Block, access: Access) -> phyllo_fabric::Result<Registration> {
    block.registrations.endpoint.get_or_init(|| Arc::downgrade(endpoint));
    endpoint.lock().register(block.extent().clone(), access)
}

/// Opens a block to peers.
pub fn expose(endpoint: &SharedEndpoint, block: &Block) -> phyllo_fabric::Result<phyllo_fabric::Window> {
    let remote = &block.registrations.remote;
    if let Some(registration) = remote.get() {
        return Ok(registration.window());
    }
    let registration = register(endpoint, block, Access::Remote)?;
    Ok(remote.get_or_init(|| registration).window())
}

/// For transfers straight from or to a block. None if it cannot be pinned, and so has to go through buffers.
pub fn pin(endpoint: &SharedEndpoint, block: &Block) -> Option<Registration> {
    let Registrations { remote, local, .. } = &block.registrations;
    remote.get().or_else(|| local.get_or_init(|| register(endpoint, block, Access::Local).ok()).as_ref()).cloned()
}
