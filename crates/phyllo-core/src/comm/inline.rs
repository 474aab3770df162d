//! Waits so short that a task would cost more than they do.

use super::Comm;
use crate::Result;
use crate::comm::queues::Queues;

/// A few microseconds, when each look is at mapped memory.
const LOOKS: usize = 512;

impl Comm {
    /// Calls `done` until it returns true, or gives up soon and returns false.
    #[inline]
    pub fn try_inline(&self, mapped: bool, mut done: impl FnMut(&mut Queues) -> Result<bool>) -> Result<bool> {
        self.shared.renew_lease();
        let mut queues = self.queues();
        for _ in 0..if mapped && !self.host.oversubscribed { LOOKS } else { 1 } {
            if done(&mut queues)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
