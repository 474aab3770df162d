//! The progress thread's loop. It stands by while the main thread holds the lease. Otherwise it polls, and sleeps once it
//! has found no work for a while. It wakes a sleeping main thread, and notices the loss of a local peer.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::activity::Activity;
use super::affinity::Affinity;
use super::departure;
use super::engine::{Engine, MainThread};
use super::lease::LEASE_TERM;
use crate::Result;
use crate::comm::backoff::{polling_window, yield_if_due};
use crate::transport::WaitOn;

/// While the thread polls, it looks for lost local peers this often.
const PEER_CHECK_INTERVAL: Duration = Duration::from_millis(1);
/// The bounds of a sleep during which work may come without a signal.
const SHORTEST_SLEEP: Duration = Duration::from_micros(50);
const LONGEST_SLEEP: Duration = Duration::from_millis(10);
/// Writers are asked to ring at most this often, as each ring costs a system call and may be for unwatched elements.
const WATCH_INTERVAL: Duration = Duration::from_micros(200);
/// The longest sleep while elements are watched, since writes by a network card or through `local` ring no doorbell.
const LONGEST_WATCH: Duration = Duration::from_millis(40);

pub struct ProgressThread<'a> {
    engine: &'a Engine,
    doorbell: &'a OwnedFd,
    wake: &'a dyn Fn(),
    affinity: Affinity,
    activity: Activity,
    /// `Queues::polls` as this thread last left it. Any more are another thread's.
    polls: u64,
    /// Set while the main thread renews the lease but never polls, as in a loop of calls that finish at once.
    ignores_lease: bool,
    last_yield: Instant,
    last_peer_check: Instant,
    last_watch: Instant,
}

/// What one poll found.
#[derive(Clone, Copy)]
struct Findings {
    wait: WaitOn,
    /// Whether the main thread sleeps and has something to do.
    must_wake: bool,
    /// Whether work may come that nothing signals.
    needs_polling: bool,
    watches_memory: bool,
}

impl<'a> ProgressThread<'a> {
    pub fn new(engine: &'a Engine, doorbell: &'a OwnedFd, wake: &'a dyn Fn()) -> Self {
        let now = Instant::now();
        ProgressThread {
            engine,
            doorbell,
            wake,
            affinity: Affinity::default(),
            activity: Activity::new(now),
            polls: 0,
            ignores_lease: false,
            last_yield: now,
            last_peer_check: now,
            last_watch: now,
        }
    }

    /// An error is the job's failure.
    pub fn step(&mut self) -> Result<()> {
        let (engine, now) = (self.engine, Instant::now());
        if !self.ignores_lease && engine.lease.is_held() {
            return self.stand_by(now);
        }
        let findings = self.poll(now)?;
        if findings.must_wake {
            engine.mark_awake();
            engine.renew_lease();
            self.ignores_lease = false;
            (self.wake)();
            return Ok(());
        }
        self.affinity.share_main_cores(engine.host.uses_network && engine.main_thread_is(MainThread::AwaitsEvent));
        if findings.wait == WaitOn::Nothing { self.spin(now) } else { self.sleep(findings, now) }
    }

    fn stand_by(&mut self, now: Instant) -> Result<()> {
        let Engine { lease, host, queues, .. } = self.engine;
        lease.clear();
        host.own().disarm();
        host.own().set_computing(false);
        lease.with_timer(LEASE_TERM, |timer| self.wait(Some(timer), None))?;
        let Some(queues) = queues.try_lock() else { return Ok(()) };
        let unpolled = std::mem::replace(&mut self.polls, queues.polls) == queues.polls;
        self.ignores_lease = unpolled && now.elapsed() >= LEASE_TERM;
        queues.check()
    }

    fn poll(&mut self, now: Instant) -> Result<Findings> {
        let (engine, host) = (self.engine, &*self.engine.host);
        host.own().set_computing(engine.main_thread_is(MainThread::Awake));
        let mut queues = engine.queues.lock();
        self.ignores_lease &= queues.polls == self.polls;
        self.polls = queues.polls + 1;
        let worked = engine.progress(&mut queues);
        queues.check()?;
        let after = Instant::now();
        if worked {
            self.activity.note_work(after);
        } else if host.uses_network {
            self.activity.note_poll(now, after);
        }
        let awaits_event = engine.main_thread_is(MainThread::AwaitsEvent);
        let window = polling_window(host.uses_network, awaits_event, host.oversubscribed);
        let wait = if worked || self.activity.idle(after) < window { WaitOn::Nothing } else { queues.prepare_wait() };

        // These tests come after `prepare_wait`, in which the provider may carry out a peer's write.
        let mut must_wake = !engine.main_thread_is(MainThread::Awake) && queues.has_messages();
        let mut watches_memory = false;
        if awaits_event {
            let watch = engine.watch.lock();
            watches_memory = watch.has_elements();
            if watches_memory && !host.own().is_watching() && now - self.last_watch >= WATCH_INTERVAL {
                self.last_watch = now;
                host.own().watch();
            }
            must_wake |= engine.events(&queues) != watch.events || watch.has_changed(host.own().heap.span());
        }
        Ok(Findings { wait, must_wake, needs_polling: wait == WaitOn::Timer || queues.has_backlog(), watches_memory })
    }

    /// Runs between two polls. It makes few system calls, as a request that comes during one has to wait.
    fn spin(&mut self, now: Instant) -> Result<()> {
        if yield_if_due(self.activity.idle(now).min(now - self.last_yield), self.engine.host.oversubscribed) {
            self.activity.note_pause();
            self.last_yield = Instant::now();
        }
        if now - self.last_peer_check >= PEER_CHECK_INTERVAL {
            self.last_peer_check = now;
            self.wait(None, Some(Duration::ZERO))?;
        }
        Ok(())
    }

    fn sleep(&mut self, findings: Findings, now: Instant) -> Result<()> {
        let (Engine { lease, host, .. }, Findings { needs_polling, watches_memory, .. }) = (self.engine, findings);
        self.ignores_lease = self.ignores_lease && lease.clear();
        // The longer nothing has happened, the less a late answer matters.
        let interval = (self.activity.idle(now) / 8).max(SHORTEST_SLEEP);
        let timeouts = [
            self.ignores_lease.then_some(LEASE_TERM),
            needs_polling.then(|| interval.min(LONGEST_SLEEP)),
            watches_memory.then(|| if host.uses_network { interval.min(LONGEST_WATCH) } else { LONGEST_WATCH }),
            (watches_memory && !host.own().is_watching()).then_some(WATCH_INTERVAL),
        ];
        let completions = match findings.wait {
            // SAFETY: the fabric that owns the descriptor is closed only after this thread has ended.
            WaitOn::Descriptor(descriptor) => Some(unsafe { BorrowedFd::borrow_raw(descriptor) }),
            _ => None,
        };
        let wait = || self.wait(completions, timeouts.into_iter().flatten().min());
        let completed = if self.ignores_lease { wait() } else { lease.sleep_unless_held(wait).unwrap_or(Ok(false)) }?;
        self.last_peer_check = Instant::now();
        self.activity.note_pause();
        // Where the provider has no descriptor, a local peer's ring is the only sign of its RMA.
        if completed || (host.uses_network && !host.own().is_armed()) {
            self.activity.note_work(self.last_peer_check);
        }
        Ok(())
    }

    /// The thread's one blocking call: a wait for its doorbell or `source`. True if `source` ended it.
    /// Fails if a local peer has gone.
    fn wait(&self, source: Option<BorrowedFd<'_>>, timeout: Option<Duration>) -> Result<bool> {
        let (engine, doorbell) = (self.engine, self.doorbell);
        let finishing = || engine.finishing.load(SeqCst);
        let local_peers = if finishing() { &[] } else { engine.host.local_peers() };
        let mut set: Vec<_> = local_peers.iter().map(|peer| PollFd::new(&peer.doorbell, PollFlags::empty())).collect();
        set.push(PollFd::new(doorbell, PollFlags::IN));
        set.extend(source.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)));
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        // A signal only ends the sleep early.
        let _ = poll(&mut set, timeout.as_ref());

        let shows = |place: usize, flag| set.get(place).is_some_and(|entry| entry.revents().contains(flag));
        let gone: Vec<_> = local_peers.iter().filter(|peer| shows(peer.rank, PollFlags::ERR)).collect();
        if !gone.is_empty() && !finishing() {
            return Err(departure::loss(engine, gone));
        }
        if shows(local_peers.len(), PollFlags::IN) {
            // Any bytes left in the pipe only end the next sleep early.
            let _ = rustix::io::read(doorbell, &mut [0; 256]);
        }
        Ok(shows(local_peers.len() + 1, PollFlags::IN))
    }
}
