//! The progress thread's loop.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::seat::Seat;
use super::{Shared, Sleep, ending};
use crate::net::Net;
use crate::transport::Rest;
use crate::{Error, Kind, Result};

const LEASE: Duration = Duration::from_millis(1);
/// Requests come in bursts, and waking again costs about this much.
const LINGER: Duration = Duration::from_micros(50);
/// While it lingers, it gives way and looks for lost neighbours only this often, as each costs a system call.
const BURST: Duration = Duration::from_micros(10);
const SHORTEST_POLL: Duration = Duration::from_micros(50);
const LONGEST_POLL: Duration = Duration::from_millis(10);
/// Each nudge costs its writer a system call, so one who writes other elements is asked at most this often.
const WATCH_AGAIN: Duration = Duration::from_micros(200);
/// Writes by a network card, or through `local`, ring no doorbell.
const LONGEST_WATCH: Duration = Duration::from_millis(40);

pub struct Worker {
    shared: Arc<Shared>,
    doorbell: OwnedFd,
    wake: Box<dyn Fn() + Send>,
    seat: Seat,
    activity: u64,
    last_work: Instant,
    last_yield: Instant,
    last_watch: Instant,
    next_tick: Option<Instant>,
}

fn check(net: &Net) -> Result<()> {
    net.failure().map_or(Ok(()), |failure| Err(failure.clone()))
}

impl Worker {
    pub fn new(shared: Arc<Shared>, doorbell: OwnedFd, wake: Box<dyn Fn() + Send>) -> Worker {
        let now = Instant::now();
        Worker {
            shared,
            doorbell,
            wake,
            seat: Seat::default(),
            activity: 0,
            last_work: now,
            last_yield: now,
            last_watch: now,
            next_tick: Some(now),
        }
    }

    pub fn run(&mut self) {
        let shared = self.shared.clone();
        while !shared.stop.load(SeqCst) {
            let panicked = |_| Err(Error::new(Kind::Runtime, "internal error in Phyllo's progress thread"));
            if let Err(failure) = catch_unwind(AssertUnwindSafe(|| self.step(&shared))).unwrap_or_else(panicked) {
                return ending::fail(&shared, &failure, &self.wake);
            }
        }
        ending::leave(&shared);
    }

    fn step(&mut self, shared: &Shared) -> Result<()> {
        let (now, host) = (Instant::now(), &*shared.host);
        if self.next_tick.is_some_and(|tick| tick <= now) {
            self.next_tick = shared.net.lock().tick(now);
        }
        if shared.lease.swap(false, SeqCst) {
            host.own().disarm();
            host.own().set_computing(false);
            self.wait(None, Some(LEASE))?;
            return shared.net.try_lock().map_or(Ok(()), |net| check(&net));
        }

        host.own().set_computing(shared.sleep.load(SeqCst) == Sleep::Awake as u8);
        let mut net = shared.net.lock();
        let worked = net.progress();
        check(&net)?;
        let activity = net.events + net.traffic.frames;
        if std::mem::replace(&mut self.activity, activity) != activity {
            self.last_work = now;
        }
        let idle = now.saturating_duration_since(self.last_work);
        let rest = if worked || (idle < LINGER && !host.crowded) { Rest::NotYet } else { net.rest() };
        let sleep = shared.sleep.load(SeqCst);
        let (mut news, mut watches_memory) = (sleep != Sleep::Awake as u8 && net.has_messages(), false);
        if sleep == Sleep::UntilAnything as u8 {
            let watch = shared.watch.lock();
            watches_memory = watch.has_elements();
            if watches_memory && !host.own().is_watching() && now - self.last_watch >= WATCH_AGAIN {
                self.last_watch = now;
                host.own().watch();
            }
            news |= net.events != watch.events || watch.has_changed(host.own().heap.span());
        }
        let polling = rest == Rest::Poll || net.needs_polling();
        drop(net);
        if news {
            shared.mark_awake();
            shared.lease.store(true, SeqCst);
            (self.wake)();
            return Ok(());
        }

        self.seat.take_main_threads(host.uses_fabric && sleep == Sleep::UntilAnything as u8);
        if rest == Rest::NotYet && !host.crowded && now - self.last_yield < BURST {
            return Ok(());
        }
        // Serving a peer's RMA leaves no trace, so the lingering ends with an eye on the queue's descriptor.
        let queue = if let Rest::Descriptor(descriptor) = rest { Some(descriptor) } else { None };
        if rest == Rest::NotYet || (queue.is_some() && idle < 2 * LINGER && !host.crowded) {
            loop {
                std::thread::yield_now();
                let signalled = self.wait(queue, Some(Duration::ZERO))?;
                self.last_yield = Instant::now();
                if signalled || queue.is_none() || self.last_yield - now >= LINGER {
                    return Ok(());
                }
            }
        }

        // The longer nothing has happened, the less a late answer matters.
        let interval = (idle / 8).max(SHORTEST_POLL);
        let timeouts = [
            polling.then(|| interval.min(LONGEST_POLL)),
            watches_memory.then(|| if host.uses_fabric { interval.min(LONGEST_WATCH) } else { LONGEST_WATCH }),
            (watches_memory && !host.own().is_watching()).then_some(WATCH_AGAIN),
            self.next_tick.map(|tick| tick.saturating_duration_since(now)),
        ];
        shared.parked.store(true, SeqCst);
        if !shared.lease.load(SeqCst) {
            self.wait(queue, timeouts.into_iter().flatten().min())?;
        }
        shared.parked.store(false, SeqCst);
        if host.uses_fabric && !host.own().is_armed() {
            // Where the provider has no descriptor, a neighbour's ring is the only sign of its RMA.
            self.last_work = Instant::now();
        }
        Ok(())
    }

    /// Sleeps on the doorbell, the fabric's queue and the neighbours. True if one of the first two ended it.
    fn wait(&mut self, queue: Option<RawFd>, timeout: Option<Duration>) -> Result<bool> {
        let shared = &*self.shared;
        let finishing = || shared.finishing.load(SeqCst);
        let neighbours = if finishing() { &[] } else { shared.host.neighbours() };
        let mut set: Vec<_> = neighbours.iter().map(|peer| PollFd::new(&peer.doorbell, PollFlags::empty())).collect();
        set.push(PollFd::new(&self.doorbell, PollFlags::IN));
        // SAFETY: the fabric that owns the descriptor is closed only after this thread has ended.
        let queue = queue.map(|descriptor| unsafe { BorrowedFd::borrow_raw(descriptor) });
        set.extend(queue.map(|queue| PollFd::from_borrowed_fd(queue, PollFlags::IN)));
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        // An interrupted wait is only a short one.
        let _ = poll(&mut set, timeout.as_ref());

        let shows = |place: usize, flag| set.get(place).is_some_and(|entry| entry.revents().contains(flag));
        let gone: Vec<_> = neighbours.iter().filter(|peer| shows(peer.rank, PollFlags::ERR)).collect();
        if !gone.is_empty() && !finishing() {
            return Err(ending::loss(shared, gone));
        }
        let (rang, queued) = (shows(neighbours.len(), PollFlags::IN), shows(neighbours.len() + 1, PollFlags::IN));
        if queued {
            self.last_work = Instant::now();
        }
        Ok((rang && rustix::io::read(self.doorbell.as_fd(), &mut [0; 256]).is_ok()) || queued)
    }
}
