//! What the executor and the task that it is polling tell each other.

use std::cell::Cell;

use phyllo_kernels::span::Span;

/// The typed arrays that JavaScript lends a task. Those that it has no use for are empty.
pub type Buffers<'a> = [Span<'a>; 4];

/// Why a task is pending. A later variant asks more of the executor, and overrides an earlier one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Awaiting {
    /// Its waker will be called. Every future that does not say otherwise counts as this.
    Waker,
    /// It waits for an earlier task of this PE.
    EarlierTask,
    /// It tests a condition that has no waker, so it needs a poll after every event.
    Event,
    /// It could go on, but lets JavaScript take a turn first.
    Turn,
}

pub struct RunningTask {
    /// Empty outside `lend`.
    buffers: Cell<Buffers<'static>>,
    /// Set when the task gets further.
    pub advanced: Cell<bool>,
    pub awaiting: Cell<Awaiting>,
    /// Whether the executor may park the task after this poll. If not, it polls the task after every event.
    pub may_park: Cell<bool>,
}

/// Takes the buffers back when it is dropped, even by a panic.
struct Loan<'a>(&'a Cell<Buffers<'static>>);

impl Drop for Loan<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.set([Span::EMPTY; 4]);
    }
}

impl RunningTask {
    pub fn new() -> RunningTask {
        let (advanced, may_park) = Default::default();
        RunningTask { buffers: Cell::new([Span::EMPTY; 4]), advanced, awaiting: Cell::new(Awaiting::Waker), may_park }
    }

    #[inline]
    pub fn awaits(&self, cause: Awaiting) {
        self.awaiting.set(self.awaiting.get().max(cause));
    }

    /// Lends `buffers` to `with_buffers` while `step` runs.
    #[inline]
    pub fn lend<R>(&self, buffers: Buffers<'_>, step: impl FnOnce() -> R) -> R {
        // SAFETY: the loan ends with this call, and `with_buffers` lets no span escape its closure.
        self.buffers.set(unsafe { std::mem::transmute::<Buffers<'_>, Buffers<'static>>(buffers) });
        let _loan = Loan(&self.buffers);
        step()
    }

    #[inline]
    pub fn with_buffers<R>(&self, user: impl for<'a> FnOnce(Buffers<'a>) -> R) -> R {
        user(self.buffers.get())
    }
}
