//! Runs tasks: operations that wait, written as futures.
//!
//! The main thread steps them from JavaScript, which lends a task its typed arrays anew for each step, so Rust keeps no
//! pointer into JavaScript's memory. A task is stepped after every event, unless it is parked until its waker is called.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::backoff::{self, Backoff};
use super::communicator::Comm;
use super::progress::Engine;
use super::queues::FAILED_WORLDS;
use super::task::{Awaiting, Buffers};
use crate::registry::next_id;
use crate::{Result, bail};

phyllo_kernels::coded_enum! {
    "wait-mode",
    /// How a step may wait for its task to finish.
    pub enum WaitMode {
        NoWait,
        /// For some microseconds, and only while no message waits for JavaScript.
        Spin,
        /// For some milliseconds, in a call that blocks.
        Block,
        /// Not at all, and a task that waits only for its waker is parked.
        Park,
    }
}

phyllo_kernels::coded_enum! {
    "step",
    /// How a step ended.
    pub enum Step {
        Done,
        /// Nothing happened.
        Waiting,
        /// The task got further.
        Advanced,
        /// The task is where it was, but other traffic moved.
        OthersAdvanced,
        /// The task waits only for an earlier one of this PE, so a stall would be that one's.
        Queued,
        /// The task needs no step until `take_woken` gives its number.
        Parked,
    }
}

// The states of a `TaskWaker`.
const POLLED: u8 = 0;
const WOKEN: u8 = 1;
const PARKED: u8 = 2;

struct TaskWaker {
    id: u64,
    state: AtomicU8,
    woken: Arc<Mutex<Vec<u64>>>,
    /// Weak, as the mailbox inside the engine holds wakers.
    engine: Weak<Engine>,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        if self.state.swap(WOKEN, SeqCst) == PARKED {
            self.woken.lock().push(self.id);
        }
        if let Some(engine) = self.engine.upgrade() {
            engine.notify();
        }
    }
}

type TaskFuture = Pin<Box<dyn Future<Output = Result<()>>>>;

struct Task {
    future: TaskFuture,
    state: Arc<TaskWaker>,
    waker: Waker,
}

pub struct Executor {
    comm: Rc<Comm>,
    tasks: RefCell<FxHashMap<u64, Task>>,
    /// The numbers of the parked tasks that have been woken.
    woken: Arc<Mutex<Vec<u64>>>,
}

impl Executor {
    pub fn new(comm: Rc<Comm>) -> Executor {
        Executor { comm, tasks: RefCell::default(), woken: Arc::default() }
    }

    /// Takes a task's first step. Returns its number, or 0 if it has finished already.
    #[inline]
    pub fn spawn(
        &self,
        future: impl Future<Output = Result<()>> + 'static,
        mode: WaitMode,
        buffers: Buffers<'_>,
    ) -> Result<u64> {
        // Allocating first lets the compiler build the future in its box, where `Box::pin` would copy it twice.
        let boxed = Box::into_pin(Box::write(Box::new_uninit(), future));
        let mut future: TaskFuture = boxed;
        // A task on mapped memory finishes in its first step, so a loop of them would never see a failure.
        if FAILED_WORLDS.load(Relaxed) != 0 {
            self.comm.engine.check(&self.comm.queues())?;
        }
        // Most tasks end here, and need no waker. The others get theirs in the next step, which always follows.
        let done = self.drive(&mut future, Waker::noop(), mode, buffers)? == Step::Done;
        Ok(if done { 0 } else { self.insert(future) })
    }

    fn insert(&self, future: TaskFuture) -> u64 {
        let (id, engine) = (next_id(), Arc::downgrade(&self.comm.engine));
        let state = Arc::new(TaskWaker { id, state: POLLED.into(), woken: self.woken.clone(), engine });
        self.tasks.borrow_mut().insert(id, Task { future, waker: state.clone().into(), state });
        id
    }

    /// A task that finishes or fails is dropped.
    pub fn step(&self, id: u64, mode: WaitMode, buffers: Buffers<'_>) -> Result<Step> {
        let Some(mut task) = self.tasks.borrow_mut().remove(&id) else {
            bail!(Runtime, "this operation has ended");
        };
        if mode == WaitMode::Park {
            task.state.state.store(POLLED, SeqCst);
        }
        let step = self.drive(&mut task.future, &task.waker, mode, buffers)?;
        let parked = (mode, step, self.comm.task.awaiting.get()) == (WaitMode::Park, Step::Waiting, Awaiting::Waker)
            && task.state.state.compare_exchange(POLLED, PARKED, SeqCst, SeqCst).is_ok();
        if step != Step::Done {
            self.tasks.borrow_mut().insert(id, task);
        }
        Ok(if parked { Step::Parked } else { step })
    }

    /// A parked task that needs steps again. It may have been cancelled since.
    pub fn take_woken(&self) -> Option<u64> {
        self.woken.lock().pop()
    }

    pub fn cancel(&self, id: u64) {
        self.tasks.borrow_mut().remove(&id);
    }

    fn drive(&self, future: &mut TaskFuture, waker: &Waker, mode: WaitMode, buffers: Buffers<'_>) -> Result<Step> {
        let Comm { task, engine, host, .. } = &*self.comm;
        let limit = match mode {
            WaitMode::NoWait | WaitMode::Park => Duration::ZERO,
            WaitMode::Spin => backoff::SPIN,
            WaitMode::Block => backoff::BLOCK,
        };
        let (mut backoff, mut step) = (Backoff::new(limit, host.oversubscribed), Step::Waiting);
        // Another task's work must not pass for this one's, which would hide its stall.
        task.advanced.set(false);
        task.may_park.set(mode == WaitMode::Park);
        task.lend(buffers, || {
            loop {
                task.awaiting.set(Awaiting::Waker);
                if let Poll::Ready(result) = future.as_mut().poll(&mut Context::from_waker(waker)) {
                    // The task may leave frames in a backlog, which a sleeping progress thread would never see.
                    if host.uses_network || task.advanced.get() {
                        engine.renew_lease();
                    }
                    return result.map(|()| Step::Done);
                }
                engine.renew_lease();
                let mut worked = task.advanced.take();
                if worked {
                    step = Step::Advanced;
                } else if task.awaiting.get() == Awaiting::EarlierTask && step != Step::Advanced {
                    step = Step::Queued;
                }
                if limit.is_zero() {
                    return Ok(step);
                }
                let mut queues = self.comm.queues();
                worked |= engine.progress_on_main(&mut queues);
                engine.check(&queues)?;
                let interrupted =
                    mode == WaitMode::Spin && (task.awaiting.get() == Awaiting::Turn || queues.has_messages());
                drop(queues);
                if worked && step == Step::Waiting {
                    step = Step::OthersAdvanced;
                }
                if interrupted || !backoff.snooze(worked) {
                    return Ok(step);
                }
            }
        })
    }
}
