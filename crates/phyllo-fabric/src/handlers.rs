//! libfabric and the libraries under it install signal handlers as they load and as endpoints open.
//! Those would break WebAssembly's traps and the program's own handlers.

use std::ptr::{null, null_mut};

use parking_lot::{ReentrantMutex, ReentrantMutexGuard};

/// One thread must not save the handlers that libfabric has just installed for another.
static TURN: ReentrantMutex<()> = ReentrantMutex::new(());

/// Puts the standard signals' handlers back when dropped.
pub struct KeptHandlers {
    saved: Vec<(libc::c_int, libc::sigaction)>,
    _turn: ReentrantMutexGuard<'static, ()>,
}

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
        let _turn = TURN.lock();
        KeptHandlers { saved: (1..32).map(|signal| (signal, handler(signal))).collect(), _turn }
    }
}

impl Drop for KeptHandlers {
    fn drop(&mut self) {
        for (signal, saved) in &self.saved {
            if handler(*signal).sa_sigaction != saved.sa_sigaction {
                // SAFETY: this action was in force for this signal a moment ago.
                unsafe { libc::sigaction(*signal, saved, null_mut()) };
            }
        }
    }
}
