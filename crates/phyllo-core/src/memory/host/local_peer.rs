//! A PE of this host: its heap, the control area at the start of that, and its doorbell.
//!
//! A PE that is about to sleep raises a flag, and then looks for work once more. Whoever gives it work then tests the
//! flag, and rings the doorbell only if it is up. So a busy PE costs its peers no system call.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, fence};

use phyllo_kernels::span::Span;

use crate::memory::heap::Mapping;

/// The most PEs on one host.
pub const MAX_LOCAL_PEERS: usize = 1024;
pub const CONTROL_BYTES: usize = 64 << 10;

// Byte offsets in the control area. Each word is a u32, and words that change independently have their own cache lines.
/// Raised while the PE wants its doorbell rung for a frame.
const ARMED_AT: usize = 0;
/// Raised while the PE wants its doorbell rung for a write to its memory.
const WATCHING_AT: usize = 128;
const LEFT_AT: usize = 256;
const SENDER_COUNT_AT: usize = 260;
const SENDERS_AT: usize = 264;
const COMPUTING_AT: usize = 8 << 10;
const BARRIERS_AT: usize = 16 << 10;

// Only JavaScript uses the write log and its flag.
phyllo_kernels::typescript_constants!(
    "control-area",
    ARMED_AT,
    WATCHING_AT,
    LOGGING_AT = WATCHING_AT + 4,
    WRITE_LOG_AT = 12 << 10,
    WRITE_LOG_BYTES = 4 << 10,
    BARRIERS_AT
);

pub struct LocalPeer {
    pub pe: u32,
    /// Its place among the PEs of this host.
    pub rank: usize,
    pub heap: Arc<Mapping>,
    /// The writing end of a pipe on which the PE sleeps. Only the PE itself holds the reading end, so this reports an
    /// error once the PE has gone.
    pub doorbell: OwnedFd,
}

impl LocalPeer {
    #[inline]
    fn word(&self, offset: usize) -> &AtomicU32 {
        self.heap.span().word(offset)
    }

    /// The room for the shared-memory barriers of the teams that this PE leads.
    pub fn barriers(&self) -> Span<'_> {
        self.heap.span().slice(BARRIERS_AT, CONTROL_BYTES - BARRIERS_AT).expect("a heap starts with its control area")
    }

    /// Rings the doorbell, whatever the flags say.
    pub fn ring(&self) {
        // A full pipe has rung already, and the owner of a closed one is reported lost elsewhere.
        let _ = rustix::io::write(&self.doorbell, &[0]);
    }

    /// Asks the senders of frames to ring.
    pub fn arm(&self) {
        self.raise(ARMED_AT);
    }

    /// False once a sender has rung.
    pub fn is_armed(&self) -> bool {
        self.word(ARMED_AT).load(Relaxed) != 0
    }

    pub fn disarm(&self) {
        self.word(ARMED_AT).store(0, Relaxed);
    }

    /// Call this after sending the PE a frame.
    #[inline]
    pub fn ring_if_armed(&self) {
        self.ring_if_raised(ARMED_AT);
    }

    /// Asks whoever writes to this PE's memory to ring.
    pub fn watch(&self) {
        self.raise(WATCHING_AT);
    }

    pub fn is_watching(&self) -> bool {
        self.word(WATCHING_AT).load(SeqCst) != 0
    }

    pub fn unwatch(&self) {
        self.word(WATCHING_AT).store(0, Relaxed);
    }

    /// Call this after writing to memory on which the PE may be waiting.
    #[inline]
    pub fn ring_if_watching(&self) {
        self.ring_if_raised(WATCHING_AT);
    }

    fn raise(&self, flag: usize) {
        self.word(flag).store(1, SeqCst);
        fence(SeqCst);
    }

    #[inline]
    fn ring_if_raised(&self, flag: usize) {
        // Pairs with the fence in `raise`: either the sleeper sees the work, or this sees the flag.
        fence(SeqCst);
        let flag = self.word(flag);
        if flag.load(Relaxed) != 0 && flag.swap(0, SeqCst) != 0 {
            self.ring();
        }
    }

    /// For stall reports: whether the PE's program is computing, and so neither polls nor sleeps.
    pub fn set_computing(&self, computing: bool) {
        self.word(COMPUTING_AT).store(computing.into(), Relaxed);
    }

    pub fn is_computing(&self) -> bool {
        self.word(COMPUTING_AT).load(Relaxed) != 0
    }

    /// Records that the PE has closed its world, so that its end is not taken for a death.
    pub fn mark_left(&self) {
        self.word(LEFT_AT).store(1, SeqCst);
    }

    pub fn has_left(&self) -> bool {
        self.word(LEFT_AT).load(SeqCst) != 0
    }

    /// The rank of the `index`th local peer to have called `add_sender`.
    #[inline]
    pub fn sender(&self, index: usize) -> Option<usize> {
        // An entry holds the rank plus one, so that zero marks the end of the list.
        (self.word(SENDERS_AT + 4 * index).load(Acquire) as usize).checked_sub(1)
    }

    /// Each local peer calls this at most once.
    pub fn add_sender(&self, rank: usize) {
        let index = self.word(SENDER_COUNT_AT).fetch_add(1, Relaxed) as usize;
        self.word(SENDERS_AT + 4 * index).store(rank as u32 + 1, Release);
    }
}

const _: () = assert!(SENDERS_AT + 4 * (MAX_LOCAL_PEERS + 1) <= COMPUTING_AT);
