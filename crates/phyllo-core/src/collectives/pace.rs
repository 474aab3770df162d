//! Lets handlers and timers run during a long collective.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::Call;

/// Work between two readings of the clock.
const STRIDE_BYTES: usize = 256 << 10;
/// By time, since a byte in fresh pages costs twenty times what one in the cache does.
const LONGEST_RUN: Duration = Duration::from_micros(300);

#[derive(Default)]
pub struct Pace {
    untimed_bytes: Cell<usize>,
    running_since: Cell<Option<Instant>>,
}

impl Call {
    /// Counts work, and now and then pauses.
    pub(super) async fn pace(&self, bytes: usize) {
        let Pace { untimed_bytes, running_since } = &self.pace;
        untimed_bytes.set(untimed_bytes.get() + bytes);
        if untimed_bytes.get() < STRIDE_BYTES {
            return;
        }
        untimed_bytes.set(0);
        match running_since.get() {
            Some(since) if since.elapsed() < LONGEST_RUN => return,
            Some(_) => self.runtime.pause().await,
            None => {}
        }
        running_since.set(Some(Instant::now()));
    }
}
