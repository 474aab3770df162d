//! One operation's access to an array: an RMA epoch, in program order and under the locks that the array's kind needs.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use super::array::{Array, Slice};
use super::kind::ArrayKind;
use super::locks::{Scope, lock_all};
use super::order::Place;
use crate::aggregate::Sender;
use crate::comm::Comm;
use crate::rma::request::Request;
use crate::rma::{Direction, Epoch, OnReply, Transfer};
use crate::transport::MAX_BODY;
use crate::{Result, bail};

pub struct Access<'a> {
    pub epoch: Epoch<'a>,
    comm: &'a Comm,
    array: &'a Array,
    place: Place<'a>,
    writes: bool,
    indivisible: bool,
}

impl<'a> Access<'a> {
    /// Takes a place in program order, so a task calls this before it first awaits.
    pub fn new(Slice { comm, array, .. }: &'a Slice, writes: bool) -> Result<Self> {
        if writes && array.kind == ArrayKind::ReadOnly {
            bail!(Tensor, "a ReadOnlyArray cannot be changed");
        }
        let epoch = Epoch::new(comm, array.locks.mode(writes));
        Ok(Access { epoch, comm, array, place: array.order.join(), writes, indivisible: false })
    }

    /// Waits until the earlier operations have issued their work. An `indivisible` operation holds a lock for all that
    /// it does under that lock. In any other, each request takes its part's lock by itself.
    pub async fn begin(&mut self, indivisible: bool) -> Result<()> {
        self.comm.until_first(|| self.place.may_issue()).await?;
        if self.array.order.abandoned_rdma.get() {
            self.comm.until(|| Ok((!self.comm.has_abandoned()).then_some(()))).await?;
            self.array.order.abandoned_rdma.set(false);
        }
        self.indivisible = indivisible;
        if indivisible && self.array.locks.scope == Scope::Array {
            lock_all(&mut self.epoch, self.array.storage.parts(), self.writes).await?;
        }
        fence(SeqCst);
        Ok(())
    }

    /// Starts a put or get. Up to 64 KiB go as requests, which keep program order without a wait.
    pub(super) async fn transfer(&mut self, transfer: Transfer<'a>) -> Result<()> {
        let has_locks = self.array.locks.scope != Scope::Nothing;
        // If a put timed out, its RDMA could land after its lock had been released.
        let may_use_rdma = transfer.shape.len > MAX_BODY && !(has_locks && transfer.direction == Direction::Put);
        let rdma = may_use_rdma && self.epoch.suits_rdma(&transfer);
        // RDMA could overtake earlier requests. The grant of a lock shows that those have been executed.
        if rdma && !has_locks {
            self.comm.until_first(|| self.place.is_oldest()).await?;
            if self.array.order.abandoned_requests.get() {
                self.epoch.fence(self.array.storage.parts()).await?;
                self.array.order.abandoned_requests.set(false);
            }
        }
        self.epoch.transfer(transfer, rdma).await
    }

    /// Takes the outcome of issuing the work. It lets the next operation start, and waits until this one is visible.
    pub async fn finish(mut self, issued: Result<()>) -> Result<()> {
        let complete = async {
            issued?;
            self.epoch.unlock().await?;
            self.place.stop_issuing();
            self.epoch.flush().await
        };
        let outcome = complete.await;
        self.epoch.await_rdma().await;
        outcome
    }
}

impl<'a> Sender<'a, Request> for Access<'a> {
    async fn send(&mut self, part: usize, request: Request, on_reply: OnReply<'a>) -> Result<()> {
        self.epoch.perform(self.array.storage.parts()[part], request, on_reply).await
    }

    fn one_owner_at_a_time(&self) -> bool {
        self.indivisible && self.array.locks.scope == Scope::Part
    }

    async fn turn_to(&mut self, part: usize, several_requests: bool) -> Result<()> {
        self.epoch.unlock().await?;
        if several_requests { self.epoch.lock(&self.array.storage.parts()[part..=part]).await } else { Ok(()) }
    }
}

impl Drop for Access<'_> {
    fn drop(&mut self) {
        self.array.storage.mapped_bytes.update(|bytes| bytes + self.epoch.mapped_bytes);
        let (requests, rdma) = self.epoch.in_flight();
        self.array.order.abandoned_requests.update(|earlier| earlier || requests > 0);
        self.array.order.abandoned_rdma.update(|earlier| earlier || rdma > 0);
    }
}

/// Takes the array's lock for a body in JavaScript, which then calls `unlock`.
pub async fn lock(slice: Slice, writes: bool) -> Result<()> {
    let mut access = Access::new(&slice, writes)?;
    access.begin(true).await?;
    if access.one_owner_at_a_time() {
        access.turn_to(slice.array.storage.own, true).await?;
    }
    fence(SeqCst);
    slice.array.locks.held_by_bodies.borrow_mut().push_back(access.epoch.take_locks());
    Ok(())
}

pub fn unlock(comm: &Comm, array: &Array) {
    let held = array.locks.held_by_bodies.borrow_mut().pop_front();
    held.unwrap_or_default().release(comm);
}
