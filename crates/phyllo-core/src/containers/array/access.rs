//! One operation's way to the parts: its turn in program order, its locks, and its unanswered frames.
//!
//! On an array with locks, each part's lock is kept by its owner's service. A frame that is all of an
//! operation's work on a part takes the lock there, is carried out and lets go, with no help from either
//! side's JavaScript. Longer work asks for the lock first. The global lock is all the parts' locks together.

use std::collections::VecDeque;
use std::mem::offset_of;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use super::frame::{self, EXCLUSIVE, Header, LOCK, SHARED, UNLOCK};
use super::{Array, Policy, Slice};
use crate::comm::Comm;
use crate::comm::Reply;
use crate::ports;
use crate::registry::next_id;
use crate::transport::Tag;
use crate::{Result, bail};
use phyllo_kernels::span::Span;

/// Enough for the work between two pauses to go out without a wait.
const FRAMES_IN_FLIGHT: usize = 32;
/// Work between two pauses, where an element reached at random counts as 1. It takes under a millisecond.
pub const BUDGET: usize = 1 << 16;

/// Takes the answer to a frame.
pub type Receiver<'a> = Box<dyn FnOnce(Vec<u8>) -> Result<()> + 'a>;

/// A lock that has been asked for.
pub struct Grant {
    part: usize,
    request: u64,
}

pub struct Access<'a> {
    comm: &'a Comm,
    array: &'a Array,
    turn: u64,
    /// `SHARED` or `EXCLUSIVE`.
    mode: u8,
    indivisible: bool,
    /// Whether a frame has gone to a part that the next operation may reach in place, and so ahead of that frame.
    may_be_overtaken: bool,
    grants: Vec<Grant>,
    in_flight: VecDeque<(Reply, Receiver<'a>)>,
    spent: usize,
}

impl<'a> Access<'a> {
    /// Takes a place in program order, so a task calls this before it first awaits.
    pub fn new(slice: &'a Slice, writes: bool) -> Result<Self> {
        let (comm, array, turn) = (&*slice.comm, &*slice.array, next_id());
        if writes && array.policy == Policy::ReadOnly {
            bail!(Tensor, "a ReadOnlyArray cannot be changed");
        }
        array.turns.borrow_mut().push_back(turn);
        let mode = if writes { EXCLUSIVE } else { SHARED };
        let (indivisible, may_be_overtaken, grants, in_flight, spent) = Default::default();
        Ok(Access { comm, array, turn, mode, indivisible, may_be_overtaken, grants, in_flight, spent })
    }

    /// Waits for the turn. An operation that is `indivisible` also takes the global lock, if there is one.
    pub async fn begin(&mut self, indivisible: bool) -> Result<()> {
        let (turns, turn) = (&self.array.turns, self.turn);
        self.comm.until_first(|| turns.borrow().front() == Some(&turn)).await?;
        self.indivisible = indivisible;
        if indivisible && self.array.policy == Policy::GlobalLock {
            self.acquire_all().await?;
        }
        fence(SeqCst);
        Ok(())
    }

    async fn acquire_all(&mut self) -> Result<()> {
        let parts = self.array.parts().len();
        // A writer that holds the first part is alone, and may ask for the rest at once. Readers go in order, or each of
        // two could wait behind a frame that waits for the other.
        let in_order = if self.mode == EXCLUSIVE { 1 } else { parts };
        for part in 0..in_order {
            self.acquire(part..part + 1).await?;
        }
        self.acquire(in_order..parts).await
    }

    async fn acquire(&mut self, parts: Range<usize>) -> Result<()> {
        let mut replies = Vec::new();
        for part in parts {
            let header = Header { lock: self.mode, ..Header::new(self.array, part, LOCK) };
            let (request, reply) = self.request(part, &header.frame(0))?;
            self.grants.push(Grant { part, request });
            replies.push(reply);
        }
        for reply in replies {
            self.comm.receive(reply).await?;
        }
        Ok(())
    }

    /// Whether the operation must do all its work on one part, between `enter` and `leave`, before the next.
    pub fn goes_part_by_part(&self) -> bool {
        self.indivisible && self.array.policy == Policy::LocalLock
    }

    pub async fn enter(&mut self, part: usize, frames: usize) -> Result<()> {
        if frames > 1 {
            // Holding one lock while frames wait for another could close a cycle.
            self.await_answers(0).await?;
            self.acquire(part..part + 1).await?;
        }
        Ok(())
    }

    /// Each virtual channel keeps its order, so a lock goes only after the frames that were sent under it.
    pub fn leave(&mut self) {
        release(self.comm, self.array, std::mem::take(&mut self.grants));
    }

    fn lacks_lock(&self) -> bool {
        self.array.policy.locks() && self.grants.is_empty()
    }

    /// A part's memory, if the operation may work on it in place.
    #[inline]
    pub fn in_place(&self, part: usize) -> Option<Span<'a>> {
        if self.lacks_lock() { None } else { self.array.parts()[part].mapped(self.comm) }
    }

    pub fn count_in_place(&self, part: usize, elements: usize) {
        if self.array.parts()[part].pe != self.comm.host.pe {
            self.array.moved.update(|moved| moved + (elements * self.array.dtype.width()) as u64);
        }
    }

    /// Has a frame carried out: here if that may be, and else by the owner.
    pub async fn perform(&mut self, part: usize, frame: Vec<u8>, receiver: Receiver<'a>) -> Result<()> {
        let Some(memory) = self.in_place(part) else { return self.send(part, frame, receiver).await };
        self.count_in_place(part, Header::parse(&frame)?.0.count as usize);
        receiver(frame::carry_out(memory, &frame)?)
    }

    pub async fn send(&mut self, part: usize, mut frame: Vec<u8>, receiver: Receiver<'a>) -> Result<()> {
        self.await_answers(FRAMES_IN_FLIGHT - 1).await?;
        if self.lacks_lock() {
            frame[offset_of!(Header, lock)] = self.mode;
        }
        self.may_be_overtaken |= !self.array.policy.locks() && self.in_place(part).is_some();
        let (_, reply) = self.request(part, &frame)?;
        self.in_flight.push_back((reply, receiver));
        Ok(())
    }

    fn request(&self, part: usize, frame: &[u8]) -> Result<(u64, Reply)> {
        let pe = self.array.parts()[part].pe;
        let request = self.comm.request(pe, ports::ARRAY, frame)?;
        if pe == self.comm.host.pe {
            self.comm.progress();
        }
        Ok(request)
    }

    async fn await_answers(&mut self, leave: usize) -> Result<()> {
        while self.in_flight.len() > leave
            && let Some((reply, receiver)) = self.in_flight.pop_front()
        {
            receiver(self.comm.receive(reply).await?)?;
        }
        Ok(())
    }

    /// Counts work that is about to be done, and first lets JavaScript take a turn if one is due.
    pub async fn spend(&mut self, work: usize) {
        self.spent += work;
        if self.spent > BUDGET {
            self.spent = work;
            self.comm.yield_now().await;
        }
    }

    /// Lets the next operation start, and waits until this one is visible everywhere.
    pub async fn finish(&mut self) -> Result<()> {
        if self.may_be_overtaken {
            self.await_answers(0).await?;
        }
        self.give_way();
        self.await_answers(0).await
    }

    fn give_way(&mut self) {
        fence(SeqCst);
        self.leave();
        let mut turns = self.array.turns.borrow_mut();
        // Turns are numbered in order.
        if let Ok(place) = turns.binary_search(&self.turn) {
            turns.remove(place);
        }
    }
}

impl Drop for Access<'_> {
    fn drop(&mut self) {
        self.give_way();
    }
}

fn release(comm: &Comm, array: &Array, grants: Vec<Grant>) {
    let any = !grants.is_empty();
    for Grant { part, request } in grants {
        let header = Header { first: request, ..Header::new(array, part, UNLOCK) };
        // The PE exists and the frame is small, so this cannot fail.
        let _ = comm.post(array.parts()[part].pe, Tag { port: ports::ARRAY, ..Tag::default() }, &header.frame(0));
    }
    if any {
        comm.progress();
    }
}

/// Takes the array's lock for a body in JavaScript, which then calls `unlock`.
pub async fn lock(slice: Slice, writes: bool) -> Result<()> {
    let mut access = Access::new(&slice, writes)?;
    access.begin(true).await?;
    if access.goes_part_by_part() {
        let (own, _) = slice.array.own_part(&slice.comm)?;
        access.acquire(own..own + 1).await?;
    }
    slice.array.granted.borrow_mut().push_back(std::mem::take(&mut access.grants));
    Ok(())
}

pub fn unlock(comm: &Comm, array: &Array) {
    fence(SeqCst);
    let grants = array.granted.borrow_mut().pop_front();
    release(comm, array, grants.unwrap_or_default());
}
