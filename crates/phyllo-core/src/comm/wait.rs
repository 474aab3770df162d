//! What a task awaits.

use std::future::poll_fn;
use std::task::Poll;

use super::Comm;
use crate::Result;
use crate::comm::queues::Reply;
use crate::registry::next_id;
use crate::transport::{Tag, VirtualChannel};

impl Comm {
    /// Waits until `ready` returns a value. It may test only what `Queues::events` counts: the command
    /// queues and the fabric's completions.
    #[inline]
    pub async fn until<T>(&self, mut ready: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        let value = poll_fn(|_| ready().transpose().map_or(Poll::Pending, Poll::Ready)).await;
        self.executor.worked.set(true);
        value
    }

    /// Waits until `is_first`, for the earlier tasks of this PE.
    pub async fn queue(&self, is_first: impl Fn() -> bool) -> Result<()> {
        self.until(|| {
            self.executor.queued.set(!is_first());
            Ok((!self.executor.queued.get()).then_some(()))
        })
        .await
    }

    /// Lets handlers and timers run. A long computation calls this every few hundred microseconds.
    pub async fn pause(&self) {
        self.executor.worked.set(true);
        self.executor.paused.set(true);
        let mut waited = false;
        poll_fn(|_| if std::mem::replace(&mut waited, true) { Poll::Ready(()) } else { Poll::Pending }).await
    }

    /// Sends a frame on the native channel without waiting. The caller bounds how many go unanswered.
    #[inline]
    pub fn post(&self, pe: u32, tag: Tag, body: &[u8]) -> Result<()> {
        self.executor.worked.set(true);
        self.queues().send(pe, VirtualChannel::Native, tag, body)
    }

    #[inline]
    pub async fn receive(&self, reply: Reply) -> Result<Vec<u8>> {
        self.until(|| reply.take()).await
    }

    /// Posts a request to a service. Returns its number, and what to `receive` its answer by.
    pub fn request(&self, pe: u32, port: u8, body: &[u8]) -> Result<(u64, Reply)> {
        let (number, mut queues) = (next_id(), self.queues());
        self.executor.worked.set(true);
        queues.send(pe, VirtualChannel::Native, Tag { port, context: number, step: 0 }, body)?;
        Ok((number, queues.mailbox.expect_reply(number)))
    }

    /// Says that the running task can get further only once a frame of this team has come, so it may be parked.
    #[inline]
    pub fn awaits_team(&self, context: u64) {
        self.executor.awaited_team.set(Some(context));
    }

    /// Waits for the reads, writes and atomics that cancelled tasks have left under way.
    pub async fn await_abandoned(&self) -> Result<()> {
        self.until(|| Ok((!self.has_abandoned()).then_some(()))).await
    }

    pub fn has_abandoned(&self) -> bool {
        self.queues().fabric().is_ok_and(|fabric| fabric.has_abandoned())
    }
}
