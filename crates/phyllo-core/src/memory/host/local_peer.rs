//! A PE of this host: its heap, the control words at the start of it, and its doorbell.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, fence};

use super::MAX_LOCAL_PEERS;
use crate::memory::heap::Mapping;
use phyllo_kernels::span::Span;

pub const CONTROL_BYTES: usize = 64 << 10;

// Byte offsets of the control words. Those that change apart from each other have their own lines.
// `src/runtime/local_peers.ts` tests the first two after its own writes, and has the area from 16 KiB on.
const ARMED: usize = 0;
const WATCHING: usize = 128;
const COMPUTING: usize = 8192;
const LEFT: usize = 256;
const CONTACT_COUNT: usize = 260;
const CONTACTS: usize = 264;

pub struct LocalPeer {
    pub pe: u32,
    /// Its place among the PEs of this host.
    pub rank: usize,
    pub heap: Arc<Mapping>,
    /// The writing end of a pipe that its progress thread sleeps on. Only the PE itself holds the
    /// reading end, so this reports an error once it has gone.
    pub doorbell: OwnedFd,
}

impl LocalPeer {
    #[inline]
    fn words(&self, offset: usize, count: usize) -> &[AtomicU32] {
        self.heap.span().slice(offset, 4 * count).and_then(Span::atoms).expect("a heap starts with its control words")
    }

    #[inline]
    fn word(&self, offset: usize) -> &AtomicU32 {
        &self.words(offset, 1)[0]
    }

    /// The memory of the teams' shared-memory barriers.
    pub fn barriers(&self) -> Span<'_> {
        self.heap.span().slice(16 << 10, CONTROL_BYTES - (16 << 10)).expect("a heap starts with its control area")
    }

    pub fn ring(&self) {
        // A full pipe has rung already, and a closed one is noticed by the progress thread.
        let _ = rustix::io::write(&self.doorbell, &[0]);
    }

    /// Asks senders to ring. The sleeper must then look for work once more.
    pub fn arm(&self) {
        self.raise(ARMED);
    }

    /// False once a sender has rung.
    pub fn is_armed(&self) -> bool {
        self.word(ARMED).load(Relaxed) != 0
    }

    pub fn disarm(&self) {
        self.word(ARMED).store(0, Relaxed);
    }

    #[inline]
    pub fn ring_if_armed(&self) {
        self.ring_if_raised(ARMED);
    }

    /// Asks whoever writes to this PE's memory to ring. The sleeper must then look at it once more.
    pub fn watch(&self) {
        self.raise(WATCHING);
    }

    pub fn is_watching(&self) -> bool {
        self.word(WATCHING).load(SeqCst) != 0
    }

    pub fn unwatch(&self) {
        self.word(WATCHING).store(0, Relaxed);
    }

    /// For stall reports: whether its JavaScript neither polls nor sleeps.
    pub fn set_computing(&self, computing: bool) {
        self.word(COMPUTING).store(computing.into(), Relaxed);
    }

    pub fn is_computing(&self) -> bool {
        self.word(COMPUTING).load(Relaxed) != 0
    }

    /// Call after writing to memory that this PE may be waiting on.
    #[inline]
    pub fn nudge(&self) {
        self.ring_if_raised(WATCHING);
    }

    fn raise(&self, flag: usize) {
        self.word(flag).store(1, SeqCst);
        fence(SeqCst);
    }

    #[inline]
    fn ring_if_raised(&self, flag: usize) {
        // Pairs with the fence in `raise`: the sleeper sees the work, or this sees the flag.
        fence(SeqCst);
        let flag = self.word(flag);
        if flag.load(Relaxed) != 0 && flag.swap(0, SeqCst) != 0 {
            self.ring();
        }
    }

    /// Tells a PE that closed its world from one that died.
    pub fn mark_left(&self) {
        self.word(LEFT).store(1, SeqCst);
    }

    pub fn has_left(&self) -> bool {
        self.word(LEFT).load(SeqCst) != 0
    }

    /// The ranks, plus one, of those who have sent to it, in order of first contact.
    #[inline]
    pub fn contacts(&self) -> &[AtomicU32] {
        self.words(CONTACTS, MAX_LOCAL_PEERS)
    }

    pub fn announce(&self, sender_rank: usize) {
        let place = self.word(CONTACT_COUNT).fetch_add(1, Relaxed);
        self.contacts()[place as usize].store(sender_rank as u32 + 1, Release);
    }
}
