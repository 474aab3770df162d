//! What a task awaits.

use std::future::poll_fn;
use std::task::Poll;

use super::Runtime;
use crate::Result;
use crate::net::Reply;
use crate::registry::next_id;
use crate::transport::{Lane, Tag};

impl Runtime {
    /// Waits until `ready` returns a value. It may test only what `Net::events` counts: the command
    /// queues and the fabric's completions.
    #[inline]
    pub async fn until<T>(&self, mut ready: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        let value = poll_fn(|_| ready().transpose().map_or(Poll::Pending, Poll::Ready)).await;
        self.tasks.worked.set(true);
        value
    }

    /// Waits until `is_first`, for the earlier tasks of this PE.
    pub async fn queue(&self, is_first: impl Fn() -> bool) -> Result<()> {
        self.until(|| {
            self.tasks.queued.set(!is_first());
            Ok((!self.tasks.queued.get()).then_some(()))
        })
        .await
    }

    /// Lets handlers and timers run. A long computation calls this every few hundred microseconds.
    pub async fn pause(&self) {
        self.tasks.worked.set(true);
        self.tasks.paused.set(true);
        let mut waited = false;
        poll_fn(|_| if std::mem::replace(&mut waited, true) { Poll::Ready(()) } else { Poll::Pending }).await
    }

    /// Sends a frame on the native lane without waiting. The caller bounds how many go unanswered.
    #[inline]
    pub fn post(&self, pe: u32, tag: Tag, body: &[u8]) -> Result<()> {
        self.tasks.worked.set(true);
        self.net().send(pe, Lane::Native, tag, body)
    }

    #[inline]
    pub async fn receive(&self, reply: Reply) -> Result<Vec<u8>> {
        self.until(|| reply.take()).await
    }

    /// Posts a request to a service. Returns its number, and what to `receive` its answer by.
    pub fn request(&self, pe: u32, port: u8, body: &[u8]) -> Result<(u64, Reply)> {
        let (number, mut net) = (next_id(), self.net());
        self.tasks.worked.set(true);
        net.send(pe, Lane::Native, Tag { port, channel: number, step: 0 }, body)?;
        Ok((number, net.mailbox.expect_reply(number)))
    }

    /// Says that the running task can get further only once a frame of this team has come, so it may be parked.
    #[inline]
    pub fn awaits_team(&self, channel: u64) {
        self.tasks.awaited_team.set(Some(channel));
    }

    /// Waits for the reads, writes and atomics that cancelled tasks have left under way.
    pub async fn await_abandoned(&self) -> Result<()> {
        self.until(|| Ok((!self.has_abandoned()).then_some(()))).await
    }

    pub fn has_abandoned(&self) -> bool {
        self.net().fabric().is_ok_and(|fabric| fabric.has_abandoned())
    }
}
