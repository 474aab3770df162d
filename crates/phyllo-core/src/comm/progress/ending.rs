//! How the progress thread ends when the job has not finished.

use std::io::Write;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::Shared;
use crate::memory::host::LocalPeer;
use crate::{Error, Kind};

/// A launcher knows better why a PE ended, so it gets this long to end the job first.
const LAUNCHER_GRACE: Duration = Duration::from_secs(1);
/// How long a PE that fails or leaves goes on trying to tell other hosts.
const FAREWELL: Duration = Duration::from_millis(200);

fn departure(pes: Vec<u32>, fate: &str) -> Error {
    let names: Vec<_> = pes.iter().map(|pe| format!("PE {pe}")).collect();
    Error::new(Kind::Network, format!("{} {fate} before the job had finished", names.join(" and "))).blaming(pes)
}

/// The failure for local peers whose doorbells have closed.
pub fn loss(shared: &Shared, gone: Vec<&LocalPeer>) -> Error {
    let died: Vec<_> = gone.iter().filter(|peer| !peer.has_left()).map(|peer| peer.pe).collect();
    if !died.is_empty() {
        return departure(died, "ended");
    }
    // One that left over a failure elsewhere has said so first.
    let mut queues = shared.queues.lock();
    queues.progress();
    queues.failure().cloned().unwrap_or_else(|| departure(gone.iter().map(|peer| peer.pe).collect(), "left"))
}

/// JavaScript has closed the world.
pub fn leave(shared: &Shared) {
    if !shared.finishing.load(SeqCst) {
        let failure = shared.queues.lock().failure().cloned();
        announce(shared, &failure.unwrap_or_else(|| departure(vec![shared.host.pe], "left")));
    }
}

/// Returns only in a survivable world.
pub fn fail(shared: &Shared, failure: &Error, wake: &dyn Fn()) {
    // The doorbell closes with this thread, and local peers must not take that for a second death.
    shared.host.own().mark_left();
    shared.queues.lock().fail(failure.clone());
    if shared.survivable {
        wake();
        return announce(shared, failure);
    }
    announce(shared, failure);
    if failure.kind == Kind::Network && !shared.queues.lock().fabric().is_ok_and(|fabric| fabric.found_silence) {
        std::thread::sleep(LAUNCHER_GRACE);
    }
    // JavaScript may be in a computation that never ends, so it is not asked.
    let _ = std::io::stderr().write_all(format!("phyllo: PE {} ends: {failure}\n", shared.host.pe).as_bytes());
    // SAFETY: `_exit` runs no code of this process, so the other threads' state does not matter.
    unsafe { libc::_exit(1) }
}

fn announce(shared: &Shared, failure: &Error) {
    let deadline = Instant::now() + FAREWELL;
    shared.queues.lock().announce(failure);
    while shared.queues.lock().fabric().is_ok_and(|fabric| fabric.is_announcing()) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_micros(50));
    }
}
