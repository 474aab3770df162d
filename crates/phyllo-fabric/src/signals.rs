//! libfabric and the libraries under it install signal handlers as they load and as endpoints open.
//! Those would break WebAssembly's traps and the program's own handlers.

use std::ptr::{null, null_mut};

/// Puts the standard signals' handlers back when dropped.
pub struct KeptHandlers(Vec<(libc::c_int, libc::sigaction)>);

fn handler(signal: libc::c_int) -> libc::sigaction {
    // SAFETY: zeroes are a valid `sigaction`, and a null action only reads.
    unsafe {
        let mut action = std::mem::zeroed();
        libc::sigaction(signal, null(), &mut action);
        action
    }
}

impl KeptHandlers {
    pub fn save() -> Self {
        KeptHandlers((1..32).map(|signal| (signal, handler(signal))).collect())
    }
}

impl Drop for KeptHandlers {
    fn drop(&mut self) {
        for (signal, saved) in &self.0 {
            if handler(*signal).sa_sigaction != saved.sa_sigaction {
                // SAFETY: this action was in force for this signal a moment ago.
                unsafe { libc::sigaction(*signal, saved, null_mut()) };
            }
        }
    }
}
