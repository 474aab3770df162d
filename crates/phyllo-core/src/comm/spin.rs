//! Waiting on the JavaScript thread: spin, then give way to others, then doze.

use std::time::{Duration, Instant};

/// How long JavaScript may go without a turn of its event loop while nothing happens.
pub const BRIEF: Duration = Duration::from_micros(25);
const SPINS_A_CLOCK_READ: u32 = 16;
/// Past this, whoever we wait for may need our core.
const YIELD_AFTER: Duration = Duration::from_micros(15);
const DOZE_AFTER: Duration = Duration::from_millis(1);

pub struct Spin {
    limit: Duration,
    oversubscribed: bool,
    spins: u32,
    /// Read late, as most waits end sooner than a clock read pays.
    started: Option<Instant>,
    last_work: Duration,
    worked: bool,
}

impl Spin {
    #[inline]
    pub fn new(limit: Duration, oversubscribed: bool) -> Spin {
        Spin { limit, oversubscribed, spins: 0, started: None, last_work: Duration::ZERO, worked: false }
    }

    /// Waits a moment. False once the time is up.
    #[inline]
    pub fn again(&mut self, worked: bool) -> bool {
        if self.limit.is_zero() {
            return false;
        }
        self.spins += 1;
        self.worked |= worked;
        if !self.oversubscribed && !self.spins.is_multiple_of(SPINS_A_CLOCK_READ) {
            return true;
        }
        let waited = self.started.get_or_insert_with(Instant::now).elapsed();
        if std::mem::take(&mut self.worked) {
            self.last_work = waited;
        } else if waited - self.last_work > DOZE_AFTER {
            std::thread::sleep(DOZE_AFTER / 8);
        } else if self.oversubscribed || waited - self.last_work > YIELD_AFTER {
            std::thread::yield_now();
        }
        waited < self.limit
    }
}
