//! Memory that the provider may read and write.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::error::{Error, ErrorKind, Result};

/// The owner of a range of bytes.
///
/// # Safety
/// The range never changes, and is readable and writable until the owner is dropped. Transfers change it
/// unannounced, so the owner lends no reference to a part that one may touch.
pub unsafe trait Memory: Send + Sync {
    fn bytes(&self) -> NonNull<[u8]>;
}

/// Private zeroed pages, which cost nothing until touched or pinned.
pub struct Pages(NonNull<[u8]>);

// SAFETY: the mapping is owned, and reached only through raw pointers.
unsafe impl Send for Pages {}
// SAFETY: as above.
unsafe impl Sync for Pages {}

// SAFETY: the mapping lasts until `drop`, and no reference to it is lent.
unsafe impl Memory for Pages {
    fn bytes(&self) -> NonNull<[u8]> {
        self.0
    }
}

impl Pages {
    pub fn new(length: usize) -> Result<Arc<Pages>> {
        let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new mapping at an address of the kernel's choice.
        let start = unsafe { libc::mmap(null_mut(), length, access, kind, -1, 0) };
        match NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED) {
            Some(start) => Ok(Arc::new(Pages(NonNull::slice_from_raw_parts(start, length)))),
            None => {
                let cause = std::io::Error::last_os_error();
                Err(Error::new(ErrorKind::Memory, format!("could not map {length} bytes for libfabric: {cause}")))
            }
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made.
        unsafe { libc::munmap(self.0.as_ptr().cast(), self.0.len()) };
    }
}

/// Who may use a registration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Only this endpoint's own operations.
    Local,
    /// Also any peer that knows its `RemoteKey`.
    Remote,
}

/// What a peer needs to reach a registration: byte `n` is at `base + n`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RemoteKey {
    pub base: u64,
    pub key: u64,
}

/// Ids of dropped registrations. Only the endpoint's holder may call libfabric, so it closes them later.
pub(crate) type Retired = Arc<Mutex<Vec<u64>>>;

pub(crate) struct Registered {
    pub id: u64,
    pub bytes: NonNull<[u8]>,
    /// Keeps the bytes even past the end of the endpoint.
    pub _memory: Arc<dyn Memory>,
    pub descriptor: *mut c_void,
    pub remote_key: RemoteKey,
    pub retired: Retired,
}

// SAFETY: the descriptor is only handed back to libfabric, by the endpoint's holder, and the bytes are a `Memory`'s.
unsafe impl Send for Registered {}
// SAFETY: as above.
unsafe impl Sync for Registered {}

impl Drop for Registered {
    fn drop(&mut self) {
        self.retired.lock().push(self.id);
    }
}

/// Registered memory. Operations in flight hold a clone, and any thread may drop the last one.
#[derive(Clone)]
pub struct Registration(pub(crate) Arc<Registered>);

impl Registration {
    pub fn remote_key(&self) -> RemoteKey {
        self.0.remote_key
    }

    #[inline]
    pub fn bytes(&self) -> NonNull<[u8]> {
        self.0.bytes
    }

    /// Whether there is another clone, such as an operation's.
    #[inline]
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// Panics if the range is not within the memory.
    #[inline]
    pub fn slice(&self, range: Range<usize>) -> LocalBuffer<'_> {
        let bytes = self.bytes();
        assert!(range.start <= range.end && range.end <= bytes.len(), "a buffer lies outside its registration");
        LocalBuffer {
            registration: self,
            start: bytes.as_ptr().cast::<u8>().wrapping_add(range.start),
            length: range.len(),
        }
    }

    pub(crate) fn descriptor(&self) -> *mut c_void {
        self.0.descriptor
    }
}

/// The part of a registration that an operation reads or fills.
#[derive(Clone, Copy)]
pub struct LocalBuffer<'a> {
    pub(crate) registration: &'a Registration,
    pub(crate) start: *mut u8,
    pub(crate) length: usize,
}
