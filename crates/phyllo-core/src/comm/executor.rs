//! Operations that wait for peers, written as futures and stepped by the JavaScript thread.
//!
//! There are no wakers: JavaScript steps every task that it has not parked until it sleeps, and any event wakes it.
//! It lends a task its typed arrays anew for each step, so Rust never keeps a pointer into JavaScript's memory.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::Comm;
use super::spin::Spin;
use crate::comm::queues::FAILED_WORLDS;
use crate::registry::next_id;
use crate::{Result, bail};
use phyllo_kernels::span::Span;

type Task = Pin<Box<dyn Future<Output = Result<()>>>>;

/// The typed arrays of a task; those that it has no use for are empty.
pub type Buffers<'a> = [Span<'a>; 4];

/// How long a step may wait for the task to finish.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    None,
    /// Some microseconds, and only while no message waits for JavaScript.
    Brief,
    /// Some milliseconds, for calls that block.
    Blocking,
    /// None, and a task that waits only for a frame of its team is parked.
    Parking,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Done,
    Waiting,
    /// Not done, but it got further.
    Working,
    /// It is where it was, but other traffic moved meanwhile.
    Serving,
    /// It waits only for an earlier task of this PE's, so a stall would be that one's.
    Queued,
    /// It needs no step until `take_woken` gives its number.
    Parked,
}

pub(super) struct Executor {
    pending: RefCell<FxHashMap<u64, Task>>,
    /// Empty outside a step.
    buffers: Cell<Buffers<'static>>,
    pub worked: Cell<bool>,
    /// Set by a task that wants JavaScript to take a turn.
    pub paused: Cell<bool>,
    /// Set by a task that waits for an earlier one.
    pub queued: Cell<bool>,
    /// Set by a task that waits for nothing but a frame of this team.
    pub awaited_team: Cell<Option<u64>>,
}

impl Default for Executor {
    fn default() -> Self {
        let (pending, worked, paused, queued, awaited_team) = Default::default();
        Executor { pending, buffers: Cell::new([Span::EMPTY; 4]), worked, paused, queued, awaited_team }
    }
}

impl Executor {
    pub fn clear(&self) {
        self.pending.take();
    }
}

/// Takes the buffers back when a step ends, even by a panic.
struct Loan<'a>(&'a Cell<Buffers<'static>>);

impl Drop for Loan<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.set([Span::EMPTY; 4]);
    }
}

impl Comm {
    /// Takes a task's first step. Returns its number, or 0 if it has finished already.
    #[inline]
    pub fn spawn(
        &self,
        task: impl Future<Output = Result<()>> + 'static,
        patience: Patience,
        buffers: Buffers<'_>,
    ) -> Result<u64> {
        // A task on mapped memory finishes in its first step, so a loop of them would never see a failure.
        if FAILED_WORLDS.load(Relaxed) != 0 {
            self.check(&self.queues())?;
        }
        let mut task: Task = Box::pin(task);
        if self.drive(&mut task, patience, buffers)? == Step::Done {
            return Ok(0);
        }
        let id = next_id();
        self.executor.pending.borrow_mut().insert(id, task);
        Ok(id)
    }

    /// A task that finishes or fails is gone.
    pub fn step(&self, id: u64, patience: Patience, buffers: Buffers<'_>) -> Result<Step> {
        let Some(mut task) = self.executor.pending.borrow_mut().remove(&id) else {
            bail!(Runtime, "this operation has ended");
        };
        let step = self.drive(&mut task, patience, buffers)?;
        if step != Step::Done {
            self.executor.pending.borrow_mut().insert(id, task);
        }
        let parks = |context| self.queues().mailbox.park(context, id);
        let idle = patience == Patience::Parking && step == Step::Waiting;
        Ok(if idle && self.executor.awaited_team.get().is_some_and(parks) { Step::Parked } else { step })
    }

    /// A parked task that needs steps again. It may have been cancelled since.
    pub fn take_woken(&self) -> Option<u64> {
        self.queues().mailbox.take_woken()
    }

    pub fn cancel(&self, id: u64) {
        self.executor.pending.borrow_mut().remove(&id);
    }

    /// Lends the running task its typed arrays. One that JavaScript has detached meanwhile is empty.
    #[inline]
    pub fn with_buffers<R>(&self, user: impl for<'a> FnOnce(Buffers<'a>) -> R) -> R {
        user(self.executor.buffers.get())
    }

    fn drive(&self, task: &mut Task, patience: Patience, buffers: Buffers<'_>) -> Result<Step> {
        let tasks = &self.executor;
        // SAFETY: the loan ends with this call, and `with_buffers` lets no span escape its closure.
        tasks.buffers.set(unsafe { std::mem::transmute::<Buffers<'_>, Buffers<'static>>(buffers) });
        let _loan = Loan(&tasks.buffers);
        let limit = match patience {
            Patience::None | Patience::Parking => Duration::ZERO,
            Patience::Brief => super::spin::BRIEF,
            Patience::Blocking => Duration::from_millis(20),
        };
        let mut spin = Spin::new(limit, self.host.oversubscribed);
        let mut step = Step::Waiting;
        // Another task's work must not pass for this one's, which would hide its stall.
        tasks.worked.set(false);
        loop {
            tasks.paused.set(false);
            tasks.awaited_team.set(None);
            if let Poll::Ready(result) = task.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                // The task may leave frames in a backlog, which a parked progress thread would never see.
                if self.host.uses_fabric || tasks.worked.take() {
                    self.shared.renew_lease();
                }
                return result.map(|()| Step::Done);
            }
            self.shared.renew_lease();
            let (mut worked, queued) = (tasks.worked.take(), tasks.queued.take());
            if worked {
                step = Step::Working;
            } else if queued && step != Step::Working {
                step = Step::Queued;
            }
            let mut interrupted = limit.is_zero();
            if !interrupted {
                let mut queues = self.queues();
                worked |= queues.progress();
                self.check(&queues)?;
                interrupted = patience == Patience::Brief && (tasks.paused.get() || queues.has_messages());
            }
            if worked && step == Step::Waiting {
                step = Step::Serving;
            }
            if interrupted || !spin.again(worked) {
                return Ok(step);
            }
        }
    }
}
