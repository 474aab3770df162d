//! Waits so short that a task would cost more than they do.

use super::Runtime;
use crate::Result;
use crate::net::Net;

/// A few microseconds, when each look is at mapped memory.
const LOOKS: usize = 512;

impl Runtime {
    /// Calls `done` until it returns true, or gives up soon and returns false.
    #[inline]
    pub fn try_inline(&self, mapped: bool, mut done: impl FnMut(&mut Net) -> Result<bool>) -> Result<bool> {
        self.shared.renew_lease();
        let mut net = self.net();
        for _ in 0..if mapped && !self.host.crowded { LOOKS } else { 1 } {
            if done(&mut net)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
