//! The main thread's interface to the queues and the progress engine.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;
use std::time::Duration;

use parking_lot::MutexGuard;
use phyllo_kernels::span::{ConstSpan, Span};

use super::backoff::{self, Backoff};
use super::blocking;
use super::progress::{Engine, MainThread, Threads};
use super::queues::{Queues, Reply};
use super::task::{Awaiting, Buffers, RunningTask};
use crate::Result;
use crate::memory::heap::Heap;
use crate::memory::host::{Host, LocalPeer};
use crate::registry::next_id;
use crate::transport::{MAX_BODY, Tag, VirtualChannel};

/// This PE's end of the job's communication.
pub struct Comm {
    pub heap: Arc<Heap>,
    pub host: Arc<Host>,
    pub(super) engine: Arc<Engine>,
    pub(super) task: RunningTask,
    threads: RefCell<Option<Threads>>,
    /// `Engine::events` at the last `poll`.
    seen_events: Cell<u64>,
}

/// Starting and ending.
impl Comm {
    /// `doorbell` is the pipe's reading end. The progress thread calls `wake` when a sleeping main thread has work.
    pub fn start(
        heap: Arc<Heap>,
        queues: Queues,
        doorbell: OwnedFd,
        survivable: bool,
        wake: Box<dyn Fn() + Send>,
    ) -> Result<Comm> {
        let engine = Arc::new(Engine::new(queues, survivable)?);
        let threads = RefCell::new(Some(Threads::start(engine.clone(), doorbell, wake)?));
        Ok(Comm { heap, host: engine.host.clone(), engine, task: RunningTask::new(), threads, seen_events: 0.into() })
    }

    /// From here on, a peer that goes is no failure.
    pub fn mark_finishing(&self) {
        self.engine.finishing.store(true, SeqCst);
        if let Ok(fabric) = self.queues().fabric() {
            fabric.finish();
        }
    }

    /// Stops the threads and closes the fabric.
    pub fn close(&self) {
        self.threads.take();
        self.queues().close();
    }
}

/// Frames of the native channel.
impl Comm {
    /// Locks the command queues. Never hold the guard across an `await`.
    #[inline]
    pub fn queues(&self) -> MutexGuard<'_, Queues> {
        self.engine.queues.lock()
    }

    /// Receives frames, serves requests and retries the backlogs. True if anything happened.
    #[inline]
    pub fn progress(&self) -> bool {
        self.engine.progress_on_main(&mut self.queues())
    }

    /// Sends a frame without waiting. The caller bounds how many go unanswered.
    #[inline]
    pub fn post<'b>(&self, pe: u32, tag: Tag, body: impl Into<ConstSpan<'b>>) -> Result<()> {
        self.task.advanced.set(true);
        self.queues().send(pe, VirtualChannel::Native, tag, body.into())
    }

    /// Posts a request to a service. Returns its number, and where its answer will be put.
    pub fn request<'b>(&self, pe: u32, port: u8, body: impl Into<ConstSpan<'b>>) -> Result<(u64, Reply)> {
        let (number, mut queues) = (next_id(), self.queues());
        self.task.advanced.set(true);
        queues.send(pe, VirtualChannel::Native, Tag { port, context: number, step: 0 }, body.into())?;
        Ok((number, queues.mailbox.expect_reply(number)))
    }

    /// Whether cancelled tasks have left reads, writes or atomics under way.
    pub fn has_abandoned(&self) -> bool {
        self.queues().fabric().is_ok_and(|fabric| fabric.has_abandoned())
    }
}

/// Waiting, in a task or in place of one.
impl Comm {
    /// Lends the running task its typed arrays. One that JavaScript has detached meanwhile is empty.
    #[inline]
    pub fn with_buffers<R>(&self, user: impl for<'a> FnOnce(Buffers<'a>) -> R) -> R {
        self.task.with_buffers(user)
    }

    /// Waits until `ready` returns a value. It may test only the command queues and the fabric's completions, as nothing
    /// else wakes a sleeping PE.
    #[inline]
    pub fn until<T>(&self, mut ready: impl FnMut() -> Result<Option<T>>) -> impl Future<Output = Result<T>> {
        poll_fn(move |_| self.conclude(ready(), Awaiting::Event))
    }

    /// As `until`, for an answer that only a mailbox frame of `context` can change. The task may be parked meanwhile.
    #[inline]
    pub fn until_delivered<T>(
        &self,
        context: u64,
        mut ready: impl FnMut() -> Result<Option<T>>,
    ) -> impl Future<Output = Result<T>> {
        poll_fn(move |task| {
            // The waker is registered before the test, so that no frame can slip between them.
            if self.task.may_park.get() {
                self.queues().mailbox.wake_on_frame(context, task.waker());
            }
            self.conclude(ready(), Awaiting::Waker)
        })
    }

    /// Waits behind this PE's earlier tasks, until `is_first`. That time does not count as a stall.
    pub async fn until_first(&self, is_first: impl Fn() -> bool) -> Result<()> {
        poll_fn(|_| self.conclude(Ok(is_first().then_some(())), Awaiting::EarlierTask)).await
    }

    /// Ends one poll of a condition, and tells the executor how it went.
    #[inline]
    fn conclude<T>(&self, tested: Result<Option<T>>, cause: Awaiting) -> Poll<Result<T>> {
        let Some(outcome) = tested.transpose() else {
            self.task.awaits(cause);
            return Poll::Pending;
        };
        self.task.advanced.set(true);
        Poll::Ready(outcome)
    }

    /// Lets handlers and timers run. A long computation calls this every few hundred microseconds.
    pub async fn yield_now(&self) {
        self.task.advanced.set(true);
        self.task.awaits(Awaiting::Turn);
        let mut yielded = false;
        poll_fn(|_| if std::mem::replace(&mut yielded, true) { Poll::Ready(()) } else { Poll::Pending }).await
    }

    /// Runs `work` on another thread, while JavaScript goes on or sleeps.
    pub async fn spawn_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let result = blocking::run(work).await;
        self.task.advanced.set(true);
        result
    }

    /// Polls `done` for a few microseconds, which is cheaper than a task. It polls only once unless the peers are `mapped`.
    #[inline]
    pub fn try_inline(&self, mapped: bool, mut done: impl FnMut(&mut Queues) -> Result<bool>) -> Result<bool> {
        self.engine.renew_lease();
        let limit = if mapped && !self.host.oversubscribed { backoff::INLINE_SPIN } else { Duration::ZERO };
        let (mut backoff, mut queues) = (Backoff::new(limit, false), self.queues());
        while !done(&mut queues)? {
            // The awaited frame may be behind a request of the same peer.
            if self.engine.serve(&mut queues) {
                self.engine.renew_lease();
            }
            if !backoff.snooze(false) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Polls `ready` and makes progress for up to `limit`. Gives up sooner if a handler or another PE needs the core.
    pub fn spin_until<T>(&self, limit: Duration, mut ready: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
        let mut backoff = Backoff::new(if self.host.oversubscribed { Duration::ZERO } else { limit }, false);
        loop {
            let value = ready()?;
            if value.is_some() || !backoff.snooze(false) {
                return Ok(value);
            }
            let mut queues = self.queues();
            self.engine.progress_on_main(&mut queues);
            if queues.failure().is_some() || queues.has_messages() {
                return Ok(None);
            }
        }
    }
}

/// The calls of JavaScript's progress loop: the message channel, and going to sleep.
impl Comm {
    /// Sends a batch of messages in as many frames as it needs. Returns the bytes of messages that wait for credit.
    #[inline]
    pub fn submit(&self, pe: u32, batch: ConstSpan<'_>) -> Result<usize> {
        let mut queues = self.queues();
        // A sender that never awaits renews the lease, and so must itself keep its backlog moving.
        if queues.backlog_bytes(VirtualChannel::Messages) > 0 {
            self.engine.progress_on_main(&mut queues);
        }
        for start in (0..batch.len()).step_by(MAX_BODY) {
            let body = batch.slice(start, MAX_BODY.min(batch.len() - start))?;
            queues.send(pe, VirtualChannel::Messages, Tag::default(), body)?;
        }
        self.engine.renew_lease();
        Ok(queues.backlog_bytes(VirtualChannel::Messages))
    }

    /// Makes progress, and fills `inbox` as `Queues::take_messages` does. With `spin`, it waits briefly for something to
    /// happen. Returns the bytes in the inbox, and whether there has been an event since the last poll.
    #[inline]
    pub fn poll(&self, inbox: Option<Span<'_>>, spin: bool) -> Result<(usize, bool)> {
        self.engine.mark_awake();
        let mut backoff = Backoff::new(if spin { backoff::SPIN } else { Duration::ZERO }, self.host.oversubscribed);
        loop {
            self.engine.renew_lease();
            let mut queues = self.queues();
            self.engine.progress_on_main(&mut queues);
            self.engine.check(&queues)?;
            let bytes = inbox.filter(|_| queues.has_messages()).map_or(0, |inbox| queues.take_messages(inbox));
            let events = self.engine.events(&queues);
            drop(queues);
            let eventful = self.seen_events.replace(events) != events;
            if bytes > 0 || eventful || !backoff.snooze(false) {
                return Ok((bytes, eventful));
            }
        }
    }

    /// Makes a mapped PE poll this one's rings, before JavaScript writes to one itself.
    pub fn connect(&self, receiver: &LocalPeer) {
        self.queues().transports.shm.connect(receiver.rank);
    }

    /// Forgets the watched elements.
    pub fn unwatch(&self) {
        self.engine.watch.lock().clear();
        self.host.own().unwatch();
    }

    /// Makes the next sleep end once `elements`, which lie in the heap, differ from `seen`.
    pub fn watch_elements(&self, elements: Span<'_>, seen: ConstSpan<'_>) -> Result<()> {
        self.engine.watch.lock().add(self.heap.mapping().span(), elements, seen)
    }

    /// Hands progress to its thread, until a message comes. With `on_events`, any event or watched element ends the sleep
    /// too, and it is refused (false) if there has been an event since the last poll.
    pub fn sleep(&self, on_events: bool) -> bool {
        let queues = self.queues();
        let events = self.engine.events(&queues);
        let quiet = !on_events || events == self.seen_events.get();
        if quiet {
            self.engine.watch.lock().events = events;
            self.engine.mark_asleep(if on_events { MainThread::AwaitsEvent } else { MainThread::AwaitsMessage });
        }
        quiet
    }
}
