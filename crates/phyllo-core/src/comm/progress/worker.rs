//! The progress thread's loop: it stands down, or polls, or sleeps.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::activity::Activity;
use super::affinity::Affinity;
use super::wait::wait;
use super::{Shared, Sleep, ending};
use crate::comm::queues::Queues;
use crate::transport::Rest;
use crate::{Error, Kind, Result};

const LEASE: Duration = Duration::from_millis(1);
/// Requests come in bursts, and waking again costs about this much.
const LINGER: Duration = Duration::from_micros(50);
/// Over a network, the next request of a burst is a round trip away.
const FABRIC_LINGER: Duration = Duration::from_micros(200);
/// While JavaScript waits its core is free. A shorter time lets one hiccup put both ends to sleep, after which each is
/// slow enough to wake that the other dozes off again.
const WAITING_LINGER: Duration = Duration::from_millis(2);
/// After this long without work, whoever would send some may need our core.
const YIELD_AFTER: Duration = Duration::from_micros(15);
/// While it does not sleep, it looks for lost local peers this often.
const LOOK_AFTER: Duration = Duration::from_millis(1);
const SHORTEST_POLL: Duration = Duration::from_micros(50);
const LONGEST_POLL: Duration = Duration::from_millis(10);
/// Each nudge costs its writer a system call, so one who writes other elements is asked at most this often.
const WATCH_AGAIN: Duration = Duration::from_micros(200);
/// Writes by a network card, or through `local`, ring no doorbell.
const LONGEST_WATCH: Duration = Duration::from_millis(40);

pub struct Worker {
    doorbell: OwnedFd,
    wake: Box<dyn Fn() + Send>,
    affinity: Affinity,
    activity: Activity,
    /// `Queues::polls` as this thread last left it. Any more are JavaScript's.
    polls: u64,
    /// Whether JavaScript renews its lease without polling, as a loop of calls that finish at once does.
    covering: bool,
    last_yield: Instant,
    last_look: Instant,
    last_watch: Instant,
    next_tick: Option<Instant>,
}

/// What one poll found.
#[derive(Clone, Copy)]
struct Findings {
    rest: Rest,
    /// Whether JavaScript sleeps and has something to do.
    news: bool,
    /// Whether something waits that no signal will announce.
    needs_polling: bool,
    watches_memory: bool,
}

fn check(queues: &Queues) -> Result<()> {
    queues.failure().map_or(Ok(()), |failure| Err(failure.clone()))
}

impl Worker {
    pub fn new(doorbell: OwnedFd, wake: Box<dyn Fn() + Send>) -> Worker {
        let now = Instant::now();
        Worker {
            doorbell,
            wake,
            affinity: Affinity::default(),
            activity: Activity::new(now),
            polls: 0,
            covering: false,
            last_yield: now,
            last_look: now,
            last_watch: now,
            next_tick: Some(now),
        }
    }

    pub fn run(&mut self, shared: &Shared) {
        while !shared.stop.load(SeqCst) {
            let panicked = |_| Err(Error::new(Kind::Runtime, "internal error in Phyllo's progress thread"));
            if let Err(failure) = catch_unwind(AssertUnwindSafe(|| self.step(shared))).unwrap_or_else(panicked) {
                return ending::fail(shared, &failure, &self.wake);
            }
        }
        ending::leave(shared);
    }

    fn step(&mut self, shared: &Shared) -> Result<()> {
        let now = Instant::now();
        if self.next_tick.is_some_and(|tick| tick <= now) {
            self.next_tick = shared.queues.lock().tick(now);
        }
        if !self.covering && shared.lease.load(SeqCst) {
            return self.stand_down(shared, now);
        }
        let findings = self.poll(shared, now)?;
        if findings.news {
            shared.mark_awake();
            shared.lease.store(true, SeqCst);
            self.covering = false;
            (self.wake)();
            return Ok(());
        }
        let awaits = shared.sleep.load(SeqCst) == Sleep::UntilAnything as u8;
        self.affinity.take_main_threads(shared.host.uses_fabric && awaits);
        if findings.rest == Rest::NotYet { self.linger(shared, now) } else { self.sleep(shared, findings, now) }
    }

    fn stand_down(&mut self, shared: &Shared, now: Instant) -> Result<()> {
        shared.lease.store(false, SeqCst);
        shared.host.own().disarm();
        shared.host.own().set_computing(false);
        let timeout = self.next_tick.map(|tick| tick - now);
        wait(shared, &self.doorbell, Some(shared.alarm.set(LEASE)), timeout)?;
        shared.alarm.dismiss();
        let Some(queues) = shared.queues.try_lock() else { return Ok(()) };
        self.covering = std::mem::replace(&mut self.polls, queues.polls) == queues.polls && now.elapsed() >= LEASE;
        check(&queues)
    }

    fn poll(&mut self, shared: &Shared, now: Instant) -> Result<Findings> {
        let host = &*shared.host;
        host.own().set_computing(shared.sleep.load(SeqCst) == Sleep::Awake as u8);
        let mut queues = shared.queues.lock();
        self.covering &= queues.polls == self.polls;
        let worked = queues.progress();
        self.polls = queues.polls;
        check(&queues)?;
        let after = Instant::now();
        if worked {
            self.activity.note_work(after);
        } else if host.uses_fabric {
            self.activity.note_poll(now, after);
        }
        let sleep = shared.sleep.load(SeqCst);
        let linger = match host.uses_fabric {
            true if sleep == Sleep::UntilAnything as u8 => WAITING_LINGER,
            true => FABRIC_LINGER,
            false => LINGER,
        };
        let rest = if worked || (self.activity.idle(after) < linger && !host.oversubscribed) {
            Rest::NotYet
        } else {
            queues.rest()
        };

        // This comes after `rest`, which may itself serve a write.
        let (mut news, mut watches_memory) = (sleep != Sleep::Awake as u8 && queues.has_messages(), false);
        if sleep == Sleep::UntilAnything as u8 {
            let watch = shared.watch.lock();
            watches_memory = watch.has_elements();
            if watches_memory && !host.own().is_watching() && now - self.last_watch >= WATCH_AGAIN {
                self.last_watch = now;
                host.own().watch();
            }
            news |= queues.events != watch.events || watch.has_changed(host.own().heap.span());
        }
        Ok(Findings { rest, news, needs_polling: rest == Rest::Poll || queues.needs_polling(), watches_memory })
    }

    /// Between two polls. It makes few system calls, as a request that comes during one has to wait.
    fn linger(&mut self, shared: &Shared, now: Instant) -> Result<()> {
        if shared.host.oversubscribed || self.activity.idle(now).min(now - self.last_yield) >= YIELD_AFTER {
            std::thread::yield_now();
            self.activity.note_pause();
            self.last_yield = Instant::now();
        }
        if now - self.last_look >= LOOK_AFTER {
            self.last_look = now;
            wait(shared, &self.doorbell, None, Some(Duration::ZERO))?;
        }
        Ok(())
    }

    fn sleep(&mut self, shared: &Shared, findings: Findings, now: Instant) -> Result<()> {
        let (host, Findings { needs_polling, watches_memory, .. }) = (&*shared.host, findings);
        self.covering = self.covering && shared.lease.swap(false, SeqCst);
        // The longer nothing has happened, the less a late answer matters.
        let interval = (self.activity.idle(now) / 8).max(SHORTEST_POLL);
        let timeouts = [
            self.covering.then_some(LEASE),
            needs_polling.then(|| interval.min(LONGEST_POLL)),
            watches_memory.then(|| if host.uses_fabric { interval.min(LONGEST_WATCH) } else { LONGEST_WATCH }),
            (watches_memory && !host.own().is_watching()).then_some(WATCH_AGAIN),
            self.next_tick.map(|tick| tick - now),
        ];
        let queue = match findings.rest {
            // SAFETY: the fabric that owns the descriptor is closed only after this thread has ended.
            Rest::Descriptor(queue) => Some(unsafe { BorrowedFd::borrow_raw(queue) }),
            _ => None,
        };
        shared.parked.store(!self.covering, SeqCst);
        let queued = (self.covering || !shared.lease.load(SeqCst))
            && wait(shared, &self.doorbell, queue, timeouts.into_iter().flatten().min())?;
        shared.parked.store(false, SeqCst);
        self.last_look = Instant::now();
        self.activity.note_pause();
        // Where the provider has no descriptor, a local peer's ring is the only sign of its RMA.
        if queued || (host.uses_fabric && !host.own().is_armed()) {
            self.activity.note_work(self.last_look);
        }
        Ok(())
    }
}
