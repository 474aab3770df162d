//! The progress thread, which serves peers while JavaScript is busy or asleep, and notices their loss.
//!
//! Whenever the JavaScript thread polls it renews a lease, and this thread stands down until the
//! lease lapses, so that a PE needs only one core.

use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::host::Host;
use crate::net::Net;
use crate::transport::Rest;
use crate::{Error, Kind, Result};

const LEASE: Duration = Duration::from_millis(1);
/// Requests come in bursts, and waking again costs about this much.
const LINGER: Duration = Duration::from_micros(50);
const SHORTEST_POLL: Duration = Duration::from_micros(50);
const LONGEST_POLL: Duration = Duration::from_millis(10);
/// Writes by a network card, or through `local`, ring no doorbell.
const LONGEST_WATCH: Duration = Duration::from_millis(40);
/// While peers' RMA keeps coming, JavaScript looks at its memory this often.
const BUSY_WATCH: Duration = Duration::from_millis(1);
/// A launcher knows better why a PE ended, so it gets this long to end the job first.
const LAUNCHER_GRACE: Duration = Duration::from_secs(1);
/// How long a PE that fails or leaves goes on trying to tell other hosts.
const FAREWELL: Duration = Duration::from_millis(200);

/// What wakes the JavaScript thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sleep {
    Awake,
    UntilMessage,
    /// Also any event, and any write to its memory.
    UntilAnything,
}

/// What the two threads share.
pub struct Shared {
    pub net: Mutex<Net>,
    pub host: Arc<Host>,
    /// Whether a failure reaches JavaScript as an error. If not, it ends the process.
    pub survivable: bool,
    /// Set once every PE has finished its work, after which a peer may go.
    pub finishing: AtomicBool,
    lease: AtomicBool,
    /// Whether the progress thread sleeps with no time-out that would let it take over.
    parked: AtomicBool,
    sleep: AtomicU8,
    stop: AtomicBool,
}

impl Shared {
    pub fn new(net: Net, host: Arc<Host>, survivable: bool) -> Shared {
        let (finishing, lease, parked, stop) = Default::default();
        let sleep = AtomicU8::new(Sleep::UntilMessage as u8);
        Shared { net: Mutex::new(net), host, survivable, finishing, lease, parked, sleep, stop }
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

    /// Hands progress over at once. Call with `net` locked, so that no event slips between.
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
        let now = Instant::now();
        let mut worker = Worker {
            shared: shared.clone(),
            doorbell,
            wake,
            activity: 0,
            last_work: now,
            last_wake: now,
            next_tick: Some(now),
        };
        let thread = std::thread::Builder::new().name("phyllo-progress".into()).spawn(move || worker.run());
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

struct Worker {
    shared: Arc<Shared>,
    doorbell: OwnedFd,
    wake: Box<dyn Fn() + Send>,
    activity: u64,
    last_work: Instant,
    last_wake: Instant,
    next_tick: Option<Instant>,
}

impl Worker {
    fn run(&mut self) {
        let shared = self.shared.clone();
        let failure = loop {
            if shared.stop.load(SeqCst) {
                if !shared.finishing.load(SeqCst) {
                    let message = format!("PE {} left before the job had finished", shared.host.pe);
                    let left = Error::new(Kind::Network, message).blaming([shared.host.pe]);
                    let failure = shared.net.lock().failure().cloned();
                    self.announce(&failure.unwrap_or(left));
                }
                return;
            }
            match catch_unwind(AssertUnwindSafe(|| self.step())) {
                Ok(Ok(())) => {}
                Ok(Err(failure)) => break failure,
                Err(_) => break Error::new(Kind::Runtime, "internal error in Phyllo's progress thread"),
            }
        };
        // The doorbell closes with this thread, and neighbours must not take that for a second death.
        shared.host.own().mark_left();
        shared.net.lock().fail(failure.clone());
        if shared.survivable {
            (self.wake)();
            return self.announce(&failure);
        }
        self.announce(&failure);
        if failure.kind == Kind::Network && !shared.net.lock().fabric().is_ok_and(|fabric| fabric.found_silence) {
            std::thread::sleep(LAUNCHER_GRACE);
        }
        // JavaScript may be in a computation that never ends, so it is not asked.
        let _ = std::io::stderr().write_all(format!("phyllo: PE {} ends: {failure}\n", shared.host.pe).as_bytes());
        // SAFETY: `_exit` runs no code of this process, so the other threads' state does not matter.
        unsafe { libc::_exit(1) }
    }

    fn announce(&self, failure: &Error) {
        let (net, deadline) = (&self.shared.net, Instant::now() + FAREWELL);
        net.lock().announce(failure);
        while net.lock().fabric().is_ok_and(|fabric| fabric.is_announcing()) && Instant::now() < deadline {
            std::thread::sleep(SHORTEST_POLL);
        }
    }

    fn step(&mut self) -> Result<()> {
        let shared = self.shared.clone();
        let now = Instant::now();
        if self.next_tick.is_some_and(|tick| tick <= now) {
            self.next_tick = shared.net.lock().tick(now);
        }
        if shared.lease.swap(false, SeqCst) {
            self.last_wake = now;
            shared.host.own().disarm();
            self.wait(None, Some(LEASE))?;
            return shared.net.try_lock().map_or(Ok(()), |net| self.check(&net));
        }

        let mut net = shared.net.lock();
        let worked = net.progress();
        self.check(&net)?;
        let activity = net.events + net.traffic.frames;
        if std::mem::replace(&mut self.activity, activity) != activity {
            self.last_work = now;
        }
        let idle = now - self.last_work;
        let rest = if worked || (idle < LINGER && !shared.host.crowded) { Rest::NotYet } else { net.rest() };
        let sleep = shared.sleep.load(SeqCst);
        let watching = sleep == Sleep::UntilAnything as u8;
        // Serving a remote write leaves no trace here, so JavaScript has to look.
        let serving = shared.host.uses_fabric && (rest == Rest::NotYet || idle < 2 * LINGER);
        let overdue = serving && now - self.last_wake >= BUSY_WATCH;
        let news = (watching && (worked || overdue || !shared.host.own().is_watching())) || net.has_messages();
        if news && sleep != Sleep::Awake as u8 {
            drop(net);
            self.wake_javascript();
            return Ok(());
        }
        let polling = rest == Rest::Poll || net.needs_polling();
        drop(net);
        // Only the queue's descriptor shows that RMA still comes, so the lingering ends with a watch on that.
        let queue = if let Rest::Descriptor(descriptor) = rest { Some(descriptor) } else { None };
        if rest == Rest::NotYet || (serving && queue.is_some() && !shared.host.crowded) {
            std::thread::yield_now();
            while !self.wait(queue, Some(Duration::ZERO))? && queue.is_some() && now.elapsed() < LINGER {}
            return Ok(());
        }

        // The longer nothing has happened, the less a late answer matters.
        let interval = (idle / 8).max(SHORTEST_POLL);
        let watch =
            if shared.host.uses_fabric { (idle / 3).clamp(SHORTEST_POLL, LONGEST_WATCH) } else { LONGEST_WATCH };
        let timeouts = [
            polling.then(|| interval.min(LONGEST_POLL)),
            watching.then_some(watch),
            self.next_tick.map(|tick| tick.saturating_duration_since(now)),
        ];
        shared.parked.store(true, SeqCst);
        let signalled = shared.lease.load(SeqCst) || self.wait(queue, timeouts.into_iter().flatten().min())?;
        shared.parked.store(false, SeqCst);
        if shared.host.uses_fabric && !shared.host.own().is_armed() {
            // Where the provider has no descriptor, a neighbour's ring is the only sign of its RMA.
            self.last_work = Instant::now();
        }
        if watching && !signalled && self.last_wake.elapsed() >= watch {
            shared.net.lock().progress();
            self.wake_javascript();
        }
        Ok(())
    }

    fn wake_javascript(&mut self) {
        self.last_wake = Instant::now();
        self.shared.mark_awake();
        self.shared.lease.store(true, SeqCst);
        (self.wake)();
    }

    fn check(&self, net: &Net) -> Result<()> {
        net.failure().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    /// Sleeps on the doorbell, the fabric's queue and the neighbours. True if one of the first two ended it.
    fn wait(&mut self, queue: Option<i32>, timeout: Option<Duration>) -> Result<bool> {
        let shared = &*self.shared;
        let finishing = || shared.finishing.load(SeqCst);
        let neighbours = if finishing() { &[] } else { shared.host.neighbours() };
        let mut set: Vec<_> = neighbours.iter().map(|peer| PollFd::new(&peer.doorbell, PollFlags::empty())).collect();
        set.push(PollFd::new(&self.doorbell, PollFlags::IN));
        // SAFETY: the fabric that owns the descriptor lives in `shared`, which this thread keeps alive.
        let queue = queue.map(|descriptor| unsafe { BorrowedFd::borrow_raw(descriptor) });
        set.extend(queue.map(|queue| PollFd::from_borrowed_fd(queue, PollFlags::IN)));
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        // An interrupted wait is only a short one.
        let _ = poll(&mut set, timeout.as_ref());

        let gone = neighbours.iter().zip(&set).filter(|(_, entry)| entry.revents().contains(PollFlags::ERR));
        let (left, died): (Vec<_>, Vec<_>) = gone.map(|(peer, _)| peer).partition(|peer| peer.has_left());
        let (lost, fate) = if died.is_empty() { (left, "left") } else { (died, "ended") };
        if !lost.is_empty() && !finishing() {
            let names: Vec<_> = lost.iter().map(|peer| format!("PE {}", peer.pe)).collect();
            let message = format!("{} {fate} before the job had finished", names.join(" and "));
            return Err(Error::new(Kind::Network, message).blaming(lost.iter().map(|peer| peer.pe)));
        }
        let readable = |place| set.get(place).is_some_and(|entry: &PollFd| entry.revents().contains(PollFlags::IN));
        let (rang, queued) = (readable(neighbours.len()), readable(neighbours.len() + 1));
        if queued {
            self.last_work = Instant::now();
        }
        Ok((rang && rustix::io::read(self.doorbell.as_fd(), &mut [0; 256]).is_ok()) || queued)
    }
}
