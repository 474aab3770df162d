//! A world's failure, and a global count of failures for calls on mapped memory, which never lock the command queues.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use crate::Error;

/// How many of this process's open worlds have failed. It is a static so that JavaScript's JIT knows its address.
pub static FAILED_WORLDS: AtomicU32 = AtomicU32::new(0);

/// Counted in `FAILED_WORLDS` while it lives.
pub(super) struct Failure {
    pub error: Error,
}

impl Failure {
    pub fn new(error: Error) -> Failure {
        FAILED_WORLDS.fetch_add(1, SeqCst);
        Failure { error }
    }
}

impl Drop for Failure {
    fn drop(&mut self) {
        FAILED_WORLDS.fetch_sub(1, SeqCst);
    }
}
