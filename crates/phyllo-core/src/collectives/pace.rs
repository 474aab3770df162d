//! When a collective on large data keeps the thread, and when it lets handlers and timers run.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::Call;
use crate::Result;

/// Work between two readings of the clock.
const STRIDE_BYTES: usize = 256 << 10;
/// By time, since a byte in fresh pages costs twenty times what one in the cache does.
const LONGEST_RUN: Duration = Duration::from_micros(500);

#[derive(Default)]
pub struct Pace {
    untimed_bytes: Cell<usize>,
    /// None for small data.
    running_since: Cell<Option<Instant>>,
}

impl Call {
    pub(super) fn begin_run(&self) {
        self.pace.running_since.set(Some(Instant::now()));
    }

    fn may_run_on(&self) -> bool {
        self.pace.running_since.get().is_some_and(|since| since.elapsed() < LONGEST_RUN)
    }

    /// Counts work, and now and then pauses.
    pub(super) async fn pace(&self, bytes: usize) {
        let untimed = self.pace.untimed_bytes.get() + bytes;
        self.pace.untimed_bytes.set(if untimed < STRIDE_BYTES { untimed } else { 0 });
        if untimed >= STRIDE_BYTES && !self.may_run_on() {
            self.comm.yield_now().await;
            self.begin_run();
        }
    }

    /// Waits for `ready`, or for the team to fail. A member that works on large data waits for others at the same work,
    /// and so keeps the thread for the rest of its run, unless a handler or another PE needs it.
    #[inline]
    pub(super) async fn until<T>(&self, mut ready: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        let mut test = || ready()?.map_or_else(|| self.team.history.check().map(|()| None), |value| Ok(Some(value)));
        let left =
            || self.pace.running_since.get().map_or(Duration::ZERO, |at| LONGEST_RUN.saturating_sub(at.elapsed()));
        let look = || self.comm.spin_until(left(), &mut test);
        self.comm.until(look).await
    }
}
