//! Communication between PEs: the command queues, the progress thread, and the executor of operations that wait.

mod executor;
mod inline;
mod messages;
pub mod progress;
pub mod queues;
mod spin;
mod wait;

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::MutexGuard;

use self::executor::Executor;
pub use self::executor::{Buffers, Patience, Step};
use crate::Result;
use crate::comm::progress::{Progress, Shared};
use crate::comm::queues::Queues;
use crate::memory::heap::{Block, Heap};
use crate::memory::host::Host;

/// Words at the start of the exchange area. The progress engine's own words follow them, and then the inbox.
pub const REGISTERS: usize = 16;
const EXCHANGE_BYTES: usize = 320 << 10;

/// This PE's end of the job's communication, as the JavaScript thread sees it.
pub struct Comm {
    pub heap: Arc<Heap>,
    pub host: Arc<Host>,
    /// Memory that JavaScript reads and writes too, as that is cheaper than arguments and results.
    pub exchange: Arc<Block>,
    shared: Arc<Shared>,
    progress: RefCell<Option<Progress>>,
    executor: Executor,
    /// The count of events at JavaScript's last poll.
    seen_events: Cell<u64>,
}

impl Comm {
    pub fn new(heap: Arc<Heap>, shared: Arc<Shared>, progress: Progress) -> Result<Comm> {
        Ok(Comm {
            exchange: heap.allocate_scratch(EXCHANGE_BYTES)?,
            heap,
            host: shared.host.clone(),
            shared,
            progress: RefCell::new(Some(progress)),
            executor: Executor::default(),
            seen_events: Cell::new(0),
        })
    }

    /// Locks the command queues. Never hold this across an `await`.
    #[inline]
    pub fn queues(&self) -> MutexGuard<'_, Queues> {
        self.shared.queues.lock()
    }

    /// For scalars: JavaScript fills these before a call, and reads them as soon as a task has finished.
    #[inline]
    pub fn registers(&self) -> &[Cell<u64>] {
        &self.exchange.span().cells().expect("a block is aligned")[..REGISTERS]
    }

    /// From here on a peer that goes is no failure.
    pub fn mark_finishing(&self) {
        self.shared.finishing.store(true, SeqCst);
        if let Some(fabric) = &mut self.queues().transports.fabric {
            fabric.finish();
        }
    }

    /// Drops the tasks, which hold the runtime, stops the progress thread and closes the fabric.
    pub fn close(&self) {
        self.progress.take();
        self.executor.clear();
        self.queues().transports.fabric = None;
    }

    /// Where a failure is not survivable, calls just stay pending while the progress thread ends the process.
    #[inline]
    fn check(&self, queues: &Queues) -> Result<()> {
        match queues.failure() {
            Some(failure) if self.shared.survivable => Err(failure.clone()),
            _ => Ok(()),
        }
    }
}
