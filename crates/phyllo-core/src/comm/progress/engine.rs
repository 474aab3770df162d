//! The progress engine: the state that a PE's threads share, and the pass that the main and progress threads both make.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use parking_lot::{Mutex, MutexGuard};

use super::lease::Lease;
use super::watch::Watch;
use crate::Result;
use crate::comm::queues::{FRAMES_PER_POLL, Queues};
use crate::memory::host::Host;

/// What the main thread, which runs JavaScript, must be woken for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MainThread {
    Awake,
    AwaitsMessage,
    /// A message, an event, or a change to a watched element.
    AwaitsEvent,
}

pub struct Engine {
    pub queues: Mutex<Queues>,
    pub host: Arc<Host>,
    pub lease: Lease,
    pub watch: Mutex<Watch>,
    /// Whether a failure reaches JavaScript as an error. If not, it ends the process.
    pub survivable: bool,
    /// Set once every PE has finished its work, after which a peer may go.
    pub finishing: AtomicBool,
    /// Set when the world closes, to end the threads.
    pub stopping: AtomicBool,
    main_thread: AtomicU8,
    /// Counts the calls of `notify`.
    notifications: AtomicU64,
}

impl Engine {
    pub fn new(queues: Queues, survivable: bool) -> Result<Engine> {
        let (watch, finishing, stopping, notifications) = Default::default();
        let (host, lease, main_thread) = (queues.host.clone(), Lease::new()?, (MainThread::AwaitsMessage as u8).into());
        let queues = Mutex::new(queues);
        Ok(Engine { queues, host, lease, watch, survivable, finishing, stopping, main_thread, notifications })
    }

    /// Polls the queues, and serves the requests that have come. True if anything happened.
    #[inline]
    pub fn progress(&self, queues: &mut MutexGuard<'_, Queues>) -> bool {
        self.lease.note_polls(queues.polls);
        queues.poll() | self.serve(queues)
    }

    /// `progress` for the main thread. The lease may lapse during a long service, after which the progress thread must
    /// still take over whatever is left.
    #[inline]
    pub fn progress_on_main(&self, queues: &mut MutexGuard<'_, Queues>) -> bool {
        let worked = self.progress(queues);
        self.renew_lease();
        worked
    }

    /// Serves waiting requests, with the queues unlocked during each. True if there were any.
    #[inline]
    pub fn serve(&self, queues: &mut MutexGuard<'_, Queues>) -> bool {
        for count in 0..FRAMES_PER_POLL {
            let Some(mut job) = queues.take_job() else { return count > 0 };
            let outcome = MutexGuard::unlocked(queues, || job.run());
            queues.finish_job(job, outcome);
        }
        true
    }

    /// Gives the main thread a survivable failure. After any other, calls stay pending until the process is ended.
    #[inline]
    pub fn check(&self, queues: &Queues) -> Result<()> {
        if self.survivable { queues.check() } else { Ok(()) }
    }

    /// Grows whenever something happens that a task could be waiting for.
    #[inline]
    pub fn events(&self, queues: &Queues) -> u64 {
        queues.events + self.notifications.load(SeqCst)
    }

    /// Counts an event from any thread. It takes no lock, as wakers are also called with the queues locked.
    pub fn notify(&self) {
        self.notifications.fetch_add(1, SeqCst);
        // If the main thread falls asleep after this test, `mark_asleep` rings instead.
        if self.main_thread_is(MainThread::AwaitsEvent) {
            self.host.own().ring();
        }
    }

    /// The main thread calls this whenever it uses the queues.
    #[inline]
    pub fn renew_lease(&self) {
        if self.lease.renew() {
            self.host.own().ring();
        }
    }

    pub fn main_thread_is(&self, state: MainThread) -> bool {
        self.main_thread.load(SeqCst) == state as u8
    }

    #[inline]
    pub fn mark_awake(&self) {
        self.main_thread.store(MainThread::Awake as u8, Relaxed);
    }

    /// Hands progress to its thread at once. Call it with the queues locked, so that no event is missed.
    pub fn mark_asleep(&self, state: MainThread) {
        self.main_thread.store(state as u8, SeqCst);
        self.lease.clear();
        self.host.own().ring();
    }
}
