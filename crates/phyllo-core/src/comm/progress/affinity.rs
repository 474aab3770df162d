//! Which cores the progress thread runs on.
//!
//! The kernel tends to wake it on the core that a packet came by, where the sender may be spinning for the answer.
//! While JavaScript waits, its cores are free, so the thread keeps to those. Otherwise it may run anywhere.

use rustix::process::getpid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

#[derive(Default)]
pub struct Affinity {
    /// The thread's own cores, saved while it keeps to the main thread's.
    own: Option<CpuSet>,
}

impl Affinity {
    /// Only speed depends on the affinity, so errors are ignored.
    pub fn share_main_cores(&mut self, wanted: bool) {
        if wanted && self.own.is_none() {
            self.own = sched_getaffinity(None).ok();
            let _ = sched_getaffinity(Some(getpid())).and_then(|cores| sched_setaffinity(None, &cores));
        } else if let Some(own) = self.own.take_if(|_| !wanted) {
            let _ = sched_setaffinity(None, &own);
        }
    }
}
