//! Ends the progress thread's standing down. Polls put it off, since waking that thread only to renew a lease takes
//! some PE's core for several times as long as moving a timer does.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use rustix::time::{timerfd_create, timerfd_settime};

use crate::{Error, Result};

/// A poll this close to the alarm puts it off.
const CLOSE: Duration = Duration::from_micros(200);
const POSTPONEMENT: Duration = Duration::from_micros(1500);

pub struct Alarm {
    timer: OwnedFd,
    epoch: Instant,
    /// In nanoseconds from `epoch`. Zero while nobody waits.
    due: AtomicU64,
}

impl Alarm {
    pub fn new() -> Result<Alarm> {
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC);
        let timer = timer.map_err(|cause| Error::system("make a timer", cause))?;
        Ok(Alarm { timer, epoch: Instant::now(), due: AtomicU64::new(0) })
    }

    /// Gives a descriptor that becomes readable after `delay`, or later if it is put off.
    pub fn set(&self, delay: Duration) -> BorrowedFd<'_> {
        self.due.store((self.epoch.elapsed() + delay).as_nanos() as u64, Relaxed);
        let it_value = Timespec::try_from(delay).expect("the delay is short");
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once).expect("the timer and the delay are valid");
        self.timer.as_fd()
    }

    /// Nobody waits any more.
    pub fn dismiss(&self) {
        self.due.store(0, Relaxed);
    }

    /// A race with `set` or `dismiss` can only make the alarm come a little later, or when nobody waits.
    #[inline(never)]
    pub fn postpone(&self) {
        let due = Duration::from_nanos(self.due.load(Relaxed));
        if !due.is_zero() && due.checked_sub(self.epoch.elapsed()).is_some_and(|left| left < CLOSE) {
            self.set(POSTPONEMENT);
        }
    }
}

#[cfg(test)]
mod tests {
    use rustix::event::{PollFd, PollFlags, poll};

    use super::*;

    #[test]
    fn it_comes_no_sooner_than_it_is_due_and_even_after_being_put_off() {
        let alarm = Alarm::new().unwrap();
        for delay in [CLOSE / 2, CLOSE * 4] {
            let mut set = [PollFd::from_borrowed_fd(alarm.set(delay), PollFlags::IN)];
            alarm.postpone();
            assert_eq!(poll(&mut set, Some(&Timespec { tv_sec: 10, tv_nsec: 0 })), Ok(1));
            assert!(alarm.epoch.elapsed() >= Duration::from_nanos(alarm.due.load(Relaxed)));
        }
    }
}
