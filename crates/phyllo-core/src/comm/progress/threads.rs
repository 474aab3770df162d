//! Starts and stops the progress thread and, in a job that uses the fabric, the heartbeat thread.

use std::os::fd::OwnedFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::departure;
use super::engine::Engine;
use super::thread::ProgressThread;
use crate::comm::backoff::Backoff;
use crate::{Error, Kind, Result};

/// Past this, the progress thread goes on with the greetings, as only it would notice a peer's death.
const LONGEST_GREETING: Duration = Duration::from_secs(1);

/// Dropping this joins the threads.
pub struct Threads {
    engine: Arc<Engine>,
    handles: Vec<JoinHandle<()>>,
}

impl Threads {
    pub fn start(engine: Arc<Engine>, doorbell: OwnedFd, wake: Box<dyn Fn() + Send>) -> Result<Threads> {
        await_greetings(&engine);
        let mut threads = Threads { engine, handles: Vec::new() };
        threads.spawn("phyllo-progress", move |engine| {
            let mut thread = ProgressThread::new(engine, &doorbell, &*wake);
            match repeat(engine, || thread.step()) {
                Ok(()) => departure::leave(engine),
                Err(failure) => departure::fail(engine, &failure, &*wake),
            }
        })?;
        if threads.engine.host.uses_network {
            threads.spawn("phyllo-beat", |engine| {
                repeat(engine, || beat(engine)).unwrap_or_else(|failure| engine.queues.lock().fail(failure))
            })?;
        }
        Ok(threads)
    }

    fn spawn(&mut self, name: &str, body: impl FnOnce(&Engine) + Send + 'static) -> Result<()> {
        let engine = self.engine.clone();
        let handle = std::thread::Builder::new().name(name.into()).spawn(move || body(&engine));
        self.handles.push(handle.map_err(|cause| Error::system("start a thread", cause))?);
        Ok(())
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.engine.stopping.store(true, SeqCst);
        self.engine.host.own().mark_left();
        self.engine.host.own().ring();
        for handle in self.handles.drain(..) {
            handle.thread().unpark();
            let _ = handle.join();
        }
    }
}

/// Takes steps until the world closes, or one fails or panics.
fn repeat(engine: &Engine, mut step: impl FnMut() -> Result<()>) -> Result<()> {
    while !engine.stopping.load(SeqCst) {
        let panicked = |_| Err(Error::new(Kind::Runtime, "internal error in Phyllo's progress thread"));
        catch_unwind(AssertUnwindSafe(&mut step)).unwrap_or_else(panicked)?;
    }
    Ok(())
}

/// One heartbeat, and the wait for the next. It has a thread of its own, as both others may be computing for long.
fn beat(engine: &Engine) -> Result<()> {
    let mut queues = engine.queues.lock();
    queues.check()?;
    let next = queues.fabric()?.tick(Instant::now()).inspect_err(|failure| queues.fail(failure.clone()))?;
    drop(queues);
    // The progress thread may be asleep on a descriptor whose completions were just taken.
    engine.host.own().ring();
    std::thread::park_timeout(next.saturating_duration_since(Instant::now()));
    Ok(())
}

/// Some providers' endpoints are files, which are removed once every peer has made contact. Waiting for that before the
/// program runs means that a killed job leaves none behind.
fn await_greetings(engine: &Engine) {
    let (mut backoff, mut queues) = (Backoff::new(LONGEST_GREETING, true), engine.queues.lock());
    while queues.failure().is_none()
        && queues.fabric().is_ok_and(|fabric| fabric.is_greeting())
        && backoff.snooze(queues.poll())
    {}
}
