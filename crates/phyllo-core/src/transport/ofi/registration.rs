//! Registered memory: bounce buffers that are made when first needed, and blocks of the heap.

use std::ptr::NonNull;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use phyllo_fabric::{Access, Endpoint, ErrorKind, Memory, Pages, Registration, RemoteKey};
use phyllo_kernels::span::Span;

use super::wire::FRAME_BYTES;
use crate::memory::heap::{Block, Extent};
use crate::{Error, Kind};

/// A transfer from unregistered memory goes in pieces of this size, so that copying overlaps sending.
pub const PIECE_BYTES: usize = 512 << 10;
/// The piece over TCP, where this core does the sending too. Nothing overlaps there, so fewer operations are better.
pub const LARGE_PIECE_BYTES: usize = 2 << 20;
/// The sizes of bounce buffers, each with how many are kept when the pool is trimmed.
const CLASSES: [(usize, usize); 4] = [(4096, 8), (FRAME_BYTES, 8), (PIECE_BYTES, 8), (LARGE_PIECE_BYTES, 2)];

/// The endpoint has a lock of its own, so that a block can end its registration on any thread, under any other lock.
pub type SharedEndpoint = Arc<Mutex<Endpoint>>;

/// An error of this PE's own endpoint.
pub fn local_error(pe: u32, error: phyllo_fabric::Error) -> Error {
    match error.kind {
        ErrorKind::Unusable => Error::new(Kind::Configuration, format!("PE {pe}: {error}")),
        ErrorKind::Memory => Error::new(Kind::Runtime, format!("PE {pe} {error}")),
        ErrorKind::Transfer | ErrorKind::Truncated => Error::new(Kind::Communication, format!("PE {pe}: {error}")),
    }
    .blaming([pe])
}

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

/// The bounce buffers. One is free when only the pool holds it, so one that is still in flight is never reused.
/// The pool grows rather than waits, since the holders of its buffers may be unable to run until this caller returns.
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

/// A block's drop hook: its registrations end with it.
#[derive(Default)]
struct Registrations {
    remote: OnceLock<Registration>,
    /// Holds None if pinning has failed, which is not tried again.
    local: OnceLock<Option<Registration>>,
    endpoint: OnceLock<Weak<Mutex<Endpoint>>>,
}

impl Drop for Registrations {
    /// Has the endpoint let go of the pages at once, so that the next allocation can have them.
    fn drop(&mut self) {
        (self.remote, self.local) = Default::default();
        if let Some(endpoint) = self.endpoint.get().and_then(Weak::upgrade) {
            endpoint.lock().collect();
        }
    }
}

fn register(endpoint: &SharedEndpoint, block: &Block, access: Access) -> phyllo_fabric::Result<Registration> {
    block.drop_hook::<Registrations>().endpoint.get_or_init(|| Arc::downgrade(endpoint));
    endpoint.lock().register(block.extent().clone(), access)
}

/// Opens a block to peers.
pub fn expose(endpoint: &SharedEndpoint, block: &Block) -> phyllo_fabric::Result<RemoteKey> {
    let remote = &block.drop_hook::<Registrations>().remote;
    if let Some(registration) = remote.get() {
        return Ok(registration.remote_key());
    }
    let registration = register(endpoint, block, Access::Remote)?;
    Ok(remote.get_or_init(|| registration).remote_key())
}

/// For transfers straight from or to a block. None if it cannot be pinned, and so has to go through buffers.
pub fn pin(endpoint: &SharedEndpoint, block: &Block) -> Option<Registration> {
    let Registrations { remote, local, .. } = block.drop_hook();
    remote.get().or_else(|| local.get_or_init(|| register(endpoint, block, Access::Local).ok()).as_ref()).cloned()
}
