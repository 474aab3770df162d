//! The wait policy of native code: spin, then yield the core, then sleep in short steps.

use std::time::{Duration, Instant};

/// How long a wait may spin with the queues locked. Starting a task costs about as much.
pub const INLINE_SPIN: Duration = Duration::from_micros(5);
/// How long a wait may keep JavaScript's event loop from turning.
pub const SPIN: Duration = Duration::from_micros(25);
/// How long one step of a blocking call may wait, before JavaScript checks it for a stall.
pub const BLOCK: Duration = Duration::from_millis(20);

/// After this long without work, the peer that would bring some may be waiting for this core.
const YIELD_AFTER: Duration = Duration::from_micros(15);
const SLEEP_AFTER: Duration = Duration::from_millis(1);
const SLEEP_STEP: Duration = Duration::from_micros(125);
const SPINS_PER_CLOCK_READ: u32 = 16;

/// How long the progress thread goes on polling after its last work, before it sleeps.
pub fn polling_window(uses_network: bool, main_thread_waits: bool, oversubscribed: bool) -> Duration {
    Duration::from_micros(match (uses_network, main_thread_waits) {
        _ if oversubscribed => 0,
        // Requests come in bursts, and waking again costs about this much.
        (false, _) => 50,
        // Over a network, the next request of a burst is a round trip away.
        (true, false) => 200,
        // The main thread's core is free. With less, one delay puts both ends to sleep, and then each wakes so slowly
        // that the other has gone back to sleep.
        (true, true) => 2000,
    })
}

/// Yields the core if a wait that has been `idle` for so long should. True if it did.
#[inline]
pub fn yield_if_due(idle: Duration, oversubscribed: bool) -> bool {
    let due = oversubscribed || idle >= YIELD_AFTER;
    if due {
        std::thread::yield_now();
    }
    due
}

/// Paces one loop of polls.
pub struct Backoff {
    limit: Duration,
    oversubscribed: bool,
    spins: u32,
    /// Set at the first clock read, as most waits end before one.
    started: Option<Instant>,
    /// When a poll last found work, counted from `started`.
    last_work: Duration,
    /// Whether a poll has found work since the last clock read.
    worked: bool,
}

impl Backoff {
    #[inline]
    pub fn new(limit: Duration, oversubscribed: bool) -> Backoff {
        Backoff { limit, oversubscribed, spins: 0, started: None, last_work: Duration::ZERO, worked: false }
    }

    /// Waits between two polls. `worked` says whether the last one found work. False once the limit has passed.
    #[inline]
    pub fn snooze(&mut self, worked: bool) -> bool {
        if self.limit.is_zero() {
            return false;
        }
        self.spins += 1;
        self.worked |= worked;
        if !self.oversubscribed && !self.spins.is_multiple_of(SPINS_PER_CLOCK_READ) {
            return true;
        }
        let waited = self.started.get_or_insert_with(Instant::now).elapsed();
        if std::mem::take(&mut self.worked) {
            self.last_work = waited;
        } else if waited - self.last_work > SLEEP_AFTER {
            std::thread::sleep(SLEEP_STEP);
        } else {
            yield_if_due(waited - self.last_work, self.oversubscribed);
        }
        waited < self.limit
    }
}
