//! The lease by which the main thread claims progress, so that a PE needs only one core.
//!
//! The main thread sets a flag whenever it uses the queues. The progress thread clears it, and stands by on a timer. If the
//! flag is still clear when the timer expires, the lease has lapsed.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use rustix::time::{timerfd_create, timerfd_settime};

use crate::{Error, Result};

pub const LEASE_TERM: Duration = Duration::from_millis(1);
/// A poll this close to the timer's expiry extends it.
const NEAR_EXPIRY: Duration = Duration::from_micros(200);
const EXTENSION: Duration = Duration::from_micros(1500);
const POLLS_PER_CLOCK_READ: u64 = 64;

pub struct Lease {
    held: AtomicBool,
    /// Set while the progress thread sleeps with no timer, and so would not notice the lease lapse.
    untimed_sleep: AtomicBool,
    timer: OwnedFd,
    epoch: Instant,
    /// When the timer expires, in nanoseconds from `epoch`. Zero while nobody waits for it.
    expiry: AtomicU64,
    /// The count of polls at which to look at the clock next.
    next_check: AtomicU64,
}

impl Lease {
    pub fn new() -> Result<Lease> {
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC);
        let timer = timer.map_err(|cause| Error::system("make a timer", cause))?;
        let (held, untimed_sleep, expiry, next_check) = Default::default();
        Ok(Lease { held, untimed_sleep, timer, epoch: Instant::now(), expiry, next_check })
    }

    /// True if the caller must wake the progress thread, so that it starts the timer.
    #[inline]
    pub fn renew(&self) -> bool {
        if self.held.load(Relaxed) {
            return false;
        }
        self.held.store(true, SeqCst);
        self.untimed_sleep.swap(false, SeqCst)
    }

    pub fn is_held(&self) -> bool {
        self.held.load(SeqCst)
    }

    /// True if the lease was held.
    pub fn clear(&self) -> bool {
        self.held.swap(false, SeqCst)
    }

    /// Runs `sleep` unless the lease is held. A renewal during it asks for the sleeper to be woken.
    pub fn sleep_unless_held<T>(&self, sleep: impl FnOnce() -> T) -> Option<T> {
        self.untimed_sleep.store(true, SeqCst);
        let result = (!self.is_held()).then(sleep);
        self.untimed_sleep.store(false, SeqCst);
        result
    }

    /// Lends `wait` a descriptor that becomes readable after `term`, or later if polls extend it.
    pub fn with_timer<T>(&self, term: Duration, wait: impl FnOnce(BorrowedFd<'_>) -> T) -> T {
        self.set_timer(term);
        let result = wait(self.timer.as_fd());
        self.expiry.store(0, Relaxed);
        result
    }

    fn set_timer(&self, delay: Duration) {
        self.expiry.store((self.epoch.elapsed() + delay).as_nanos() as u64, Relaxed);
        let it_value = Timespec::try_from(delay).expect("the delay is short");
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once).expect("the timer and the delay are valid");
    }

    /// Steady polls extend the timer, since waking the progress thread would cost several times as much as that.
    #[inline]
    pub fn note_polls(&self, polls: u64) {
        if polls >= self.next_check.load(Relaxed) {
            self.next_check.store(polls + POLLS_PER_CLOCK_READ, Relaxed);
            self.extend_timer();
        }
    }

    /// A race with `with_timer` can only make the timer expire a little later, or when nobody waits for it.
    #[inline(never)]
    fn extend_timer(&self) {
        let expiry = Duration::from_nanos(self.expiry.load(Relaxed));
        if !expiry.is_zero() && expiry.checked_sub(self.epoch.elapsed()).is_some_and(|left| left < NEAR_EXPIRY) {
            self.set_timer(EXTENSION);
        }
    }
}

#[cfg(test)]
mod tests {
    use rustix::event::{PollFd, PollFlags, poll};

    use super::*;

    #[test]
    fn the_timer_expires_no_sooner_than_it_is_due_and_even_after_an_extension() {
        let lease = Lease::new().unwrap();
        for term in [NEAR_EXPIRY / 2, NEAR_EXPIRY * 4] {
            lease.with_timer(term, |timer| {
                lease.extend_timer();
                let mut set = [PollFd::from_borrowed_fd(timer, PollFlags::IN)];
                assert_eq!(poll(&mut set, Some(&Timespec { tv_sec: 10, tv_nsec: 0 })), Ok(1));
                assert!(lease.epoch.elapsed() >= Duration::from_nanos(lease.expiry.load(Relaxed)));
            });
        }
    }
}
