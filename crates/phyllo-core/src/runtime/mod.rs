//! One open world, as the JavaScript thread sees it.

mod inline;
mod messages;
mod spin;
pub mod start;
mod task;
mod wait;

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::MutexGuard;

use self::task::Tasks;
pub use self::task::{Buffers, Patience, Step};
use crate::Result;
use crate::array::Array;
use crate::collectives::Collectives;
use crate::heap::{Block, Heap};
use crate::host::Host;
use crate::net::Net;
use crate::progress::{Progress, Shared};
use crate::registry::Registry;
use crate::window::Window;

/// Words at the start of the exchange area. The pump's own words follow them, and then the inbox.
pub const REGISTERS: usize = 16;
const EXCHANGE_BYTES: usize = 320 << 10;

pub struct Runtime {
    pub heap: Arc<Heap>,
    pub host: Arc<Host>,
    pub collectives: Collectives,
    pub windows: Registry<Window>,
    pub arrays: Registry<Array>,
    /// Memory that JavaScript reads and writes too, as that is cheaper than arguments and results.
    pub exchange: Arc<Block>,
    shared: Arc<Shared>,
    progress: RefCell<Option<Progress>>,
    tasks: Tasks,
    /// The count of events at JavaScript's last poll.
    seen_events: Cell<u64>,
}

impl Runtime {
    fn new(heap: Arc<Heap>, shared: Arc<Shared>, progress: Progress, collectives: Collectives) -> Result<Runtime> {
        Ok(Runtime {
            exchange: heap.allocate_scratch(EXCHANGE_BYTES)?,
            heap,
            host: shared.host.clone(),
            collectives,
            windows: Registry::default(),
            arrays: Registry::default(),
            shared,
            progress: RefCell::new(Some(progress)),
            tasks: Tasks::default(),
            seen_events: Cell::new(0),
        })
    }

    /// Locks the command queues. Never hold this across an `await`.
    #[inline]
    pub fn net(&self) -> MutexGuard<'_, Net> {
        self.shared.net.lock()
    }

    /// For scalars: JavaScript fills these before a call, and reads them as soon as a task has finished.
    #[inline]
    pub fn registers(&self) -> &[Cell<u64>] {
        &self.exchange.span().cells().expect("a block is aligned")[..REGISTERS]
    }

    /// From here on a peer that goes is no failure.
    pub fn mark_finishing(&self) {
        self.shared.finishing.store(true, SeqCst);
        if let Some(fabric) = &mut self.net().transports.fabric {
            fabric.finish();
        }
    }

    /// Drops the tasks, which hold the runtime, stops the progress thread and closes the fabric.
    pub fn close(&self) {
        self.progress.take();
        self.tasks.clear();
        self.net().transports.fabric = None;
    }

    /// Where a failure is not survivable, calls just stay pending while the progress thread ends the process.
    #[inline]
    fn check(&self, net: &Net) -> Result<()> {
        match net.failure() {
            Some(failure) if self.shared.survivable => Err(failure.clone()),
            _ => Ok(()),
        }
    }
}
