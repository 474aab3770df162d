//! The progress thread, which serves peers while JavaScript is busy or asleep, and notices their loss.
//!
//! Whenever the JavaScript thread polls it renews a lease, and this thread stands down until the
//! lease lapses, so that a PE needs only one core.

mod activity;
mod affinity;
mod alarm;
mod ending;
mod wait;
mod watch;
mod worker;

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::thread::JoinHandle;

use parking_lot::Mutex;

pub use self::alarm::Alarm;
use self::watch::Watch;
pub use self::watch::refresh;
use self::worker::Worker;
use crate::comm::queues::Queues;
use crate::memory::host::Host;
use crate::{Error, Result};

/// What wakes the JavaScript thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sleep {
    Awake,
    UntilMessage,
    /// Also any event, a local peer's nudge, or a change to a watched element.
    UntilAnything,
}

/// What the two threads share.
pub struct Shared {
    pub queues: Mutex<Queues>,
    pub host: Arc<Host>,
    pub watch: Mutex<Watch>,
    /// Whether a failure reaches JavaScript as an error. If not, it ends the process.
    pub survivable: bool,
    /// Set once every PE has finished its work, after which a peer may go.
    pub finishing: AtomicBool,
    alarm: Arc<Alarm>,
    lease: AtomicBool,
    /// Whether the progress thread sleeps with no time-out that would let it take over.
    parked: AtomicBool,
    sleep: AtomicU8,
    stop: AtomicBool,
}

impl Shared {
    pub fn new(queues: Queues, host: Arc<Host>, survivable: bool) -> Shared {
        let (watch, finishing, lease, parked, stop) = Default::default();
        let sleep = AtomicU8::new(Sleep::UntilMessage as u8);
        Shared {
            alarm: queues.alarm.clone(),
            queues: Mutex::new(queues),
            host,
            watch,
            survivable,
            finishing,
            lease,
            parked,
            sleep,
            stop,
        }
    }

    #[inline]
    pub fn renew_lease(&self) {
        if !self.lease.load(Relaxed) {
            self.lease.store(true, SeqCst);
            if self.parked.swap(false, SeqCst) {
                self.host.own().ring();
            }
        }
    }

    #[inline]
    pub fn mark_awake(&self) {
        self.sleep.store(Sleep::Awake as u8, Relaxed);
    }

    /// Hands progress over at once. Call with `queues` locked, so that no event slips between.
    pub fn mark_asleep(&self, sleep: Sleep) {
        self.sleep.store(sleep as u8, SeqCst);
        self.lease.store(false, SeqCst);
        self.host.own().ring();
    }
}

pub struct Progress {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Progress {
    /// `doorbell` is the reading end. `wake` schedules a turn of the JavaScript thread.
    pub fn start(shared: Arc<Shared>, doorbell: OwnedFd, wake: Box<dyn Fn() + Send>) -> Result<Progress> {
        let (mut worker, its_own) = (Worker::new(doorbell, wake), shared.clone());
        let thread = std::thread::Builder::new().name("phyllo-progress".into()).spawn(move || worker.run(&its_own));
        Ok(Progress { shared, thread: Some(thread.map_err(|cause| Error::system("start a thread", cause))?) })
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.shared.stop.store(true, SeqCst);
        self.shared.host.own().mark_left();
        self.shared.host.own().ring();
        self.thread.take().map(JoinHandle::join);
    }
}
