//! What the progress thread does when a PE, this one or another, goes before the job has finished.

use std::io::Write;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::engine::Engine;
use crate::comm::backoff::Backoff;
use crate::memory::host::LocalPeer;
use crate::{Error, Kind};

/// A launcher knows better why a PE ended, so it gets this long to end the job first.
const LAUNCHER_GRACE: Duration = Duration::from_secs(1);
/// How long a PE goes on trying to tell other hosts of a failure, or looking for a local peer's notice of one.
const LONGEST_ANNOUNCEMENT: Duration = Duration::from_millis(200);

fn departure(pes: Vec<u32>, fate: &str) -> Error {
    let names: Vec<_> = pes.iter().map(|pe| format!("PE {pe}")).collect();
    Error::new(Kind::Network, format!("{} {fate} before the job had finished", names.join(" and "))).blaming(pes)
}

/// The failure for local peers whose doorbells have closed.
pub fn loss(engine: &Engine, gone: Vec<&LocalPeer>) -> Error {
    let died: Vec<_> = gone.iter().filter(|peer| !peer.has_left()).map(|peer| peer.pe).collect();
    if !died.is_empty() {
        return departure(died, "ended");
    }
    // A peer that left because of a failure first sent a notice that names the cause, perhaps behind many frames.
    let (mut backoff, mut queues) = (Backoff::new(LONGEST_ANNOUNCEMENT, false), engine.queues.lock());
    while engine.progress(&mut queues) && backoff.snooze(true) {}
    queues.failure().cloned().unwrap_or_else(|| departure(gone.iter().map(|peer| peer.pe).collect(), "left"))
}

/// Tells the other PEs, if this one has closed its world before the job finished.
pub fn leave(engine: &Engine) {
    if !engine.finishing.load(SeqCst) {
        let failure = engine.queues.lock().failure().cloned();
        announce(engine, &failure.unwrap_or_else(|| departure(vec![engine.host.pe], "left")));
    }
}

/// Spreads the job's failure, and ends the process unless the world is survivable.
pub fn fail(engine: &Engine, failure: &Error, wake: &dyn Fn()) {
    // The doorbell closes with this thread, and local peers must not take that for a second death.
    engine.host.own().mark_left();
    engine.queues.lock().fail(failure.clone());
    if engine.survivable {
        wake();
        return announce(engine, failure);
    }
    announce(engine, failure);
    if failure.kind == Kind::Network && !engine.queues.lock().fabric().is_ok_and(|fabric| fabric.found_silence) {
        std::thread::sleep(LAUNCHER_GRACE);
    }
    // JavaScript may be in a computation that never ends, so it is not asked.
    let _ = std::io::stderr().write_all(format!("phyllo: PE {} ends: {failure}\n", engine.host.pe).as_bytes());
    // SAFETY: `_exit` runs no code of this process, so the other threads' state does not matter.
    unsafe { libc::_exit(1) }
}

fn announce(engine: &Engine, failure: &Error) {
    let mut backoff = Backoff::new(LONGEST_ANNOUNCEMENT, true);
    engine.queues.lock().announce(failure);
    while engine.queues.lock().fabric().is_ok_and(|fabric| fabric.is_announcing()) {
        if !backoff.snooze(false) {
            return;
        }
    }
}
