//! libfabric and the libraries under it install signal handlers as they load and as endpoints open.
//! Those would break WebAssembly's traps and the program's own handlers.

use std::ptr::{null, null_mut};

use parking_lot::{ReentrantMutex, ReentrantMutexGuard};

/// Without this lock one thread could save the handlers that libfabric has just installed for another.
static LOCK: ReentrantMutex<()> = ReentrantMutex::new(());

/// Puts the standard signals' handlers back when dropped.
pub struct SavedHandlers {
    saved: Vec<(libc::c_int, libc::sigaction)>,
    _guard: ReentrantMutexGuard<'static, ()>,
}

fn handler(signal: libc::c_int) -> libc::sigaction {
    // SAFETY: zeroes are a valid `sigaction`, and a null action only reads.
    unsafe {
        let mut action = std::mem::zeroed();
        libc::sigaction(signal, null(), &mut action);
        action
    }
}

impl SavedHandlers {
    pub fn save() -> Self {
        let _guard = LOCK.lock();
        SavedHandlers { saved: (1..32).map(|signal| (signal, handler(signal))).collect(), _guard }
    }
}

impl Drop for SavedHandlers {
    fn drop(&mut self) {
        for (signal, saved) in &self.saved {
            if handler(*signal).sa_sigaction != saved.sa_sigaction {
                // SAFETY: this action was in force for this signal a moment ago.
                unsafe { libc::sigaction(*signal, saved, null_mut()) };
            }
        }
    }
}
