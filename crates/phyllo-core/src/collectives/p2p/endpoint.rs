//! `P2p` over the command queues, mapped memory and RMA. It chooses each flow's protocol, and drives all flows at once.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use phyllo_kernels::span::Span;

use super::buffer::Buffer;
use super::frames::Frames;
use super::interface::{Flow, P2p, STRIDE, Transfer, copy};
use super::link::{Ends, Link, Stream};
use super::preposted::Preposted;
use super::ranges::take_front;
use super::rdma::{self, Shared};
use super::scratch::{Scratch, ScratchPool};
use super::single_copy::{self, BounceBuffer};
use crate::Result;
use crate::collectives::check::History;
use crate::comm::{Comm, Queues};
use crate::memory::heap::Block;
use crate::transport::MAX_BODY;

/// Within a host, one more copy of a shorter flow costs less than the sender's wait for its receiver.
const SMALLEST_SINGLE_COPY: usize = 8 << 10;
/// A member copies the part that it keeps in pieces of this size, whenever it would otherwise wait.
const IDLE_COPY: usize = 64 << 10;
/// How long a step on large data keeps the thread. It is a time, since a byte in fresh pages costs twenty times
/// what one in the cache does.
const YIELD_BUDGET: Duration = Duration::from_micros(500);

/// One end of a flow. Both ends choose alike, from the flow's length and from whether they share a host.
enum Protocol {
    SendFrames(Frames),
    ReceiveFrames(Frames),
    SendSingleCopy(single_copy::Sender),
    ReceiveSingleCopy(single_copy::Receiver),
    SendRdma(rdma::Sender),
    ReceiveRdma(rdma::Receiver),
}

impl Protocol {
    fn choose(len: usize, is_local: bool, sends: bool, senders: usize) -> Protocol {
        match (is_local, sends) {
            (true, true) if len >= SMALLEST_SINGLE_COPY => Protocol::SendSingleCopy(single_copy::Sender::new(len)),
            (true, false) if len >= SMALLEST_SINGLE_COPY => Protocol::ReceiveSingleCopy(Default::default()),
            (false, true) if len > MAX_BODY => Protocol::SendRdma(Default::default()),
            (false, false) if len > MAX_BODY => Protocol::ReceiveRdma(Default::default()),
            (_, true) => Protocol::SendFrames(Frames::among(senders)),
            (_, false) => Protocol::ReceiveFrames(Frames::among(senders)),
        }
    }

    /// Removes from the flow's range what it starts. Returns about how many bytes it touched, or 0 if it must wait.
    fn step(&mut self, flow: &mut Flow, ends: &Ends, bounce: &mut BounceBuffer, rdma: &mut Shared) -> Result<usize> {
        let (work, fallback): (_, fn(Frames) -> Protocol) = match self {
            Protocol::SendFrames(frames) => return frames.send(flow, ends),
            Protocol::ReceiveFrames(frames) => return frames.receive(flow, ends),
            Protocol::SendSingleCopy(sender) => return sender.step(flow, ends, bounce),
            Protocol::ReceiveSingleCopy(receiver) => return receiver.step(flow, ends),
            Protocol::SendRdma(sender) => (sender.step(flow, ends, rdma)?, Protocol::SendFrames),
            Protocol::ReceiveRdma(receiver) => (receiver.step(flow, ends, rdma)?, Protocol::ReceiveFrames),
        };
        if work.is_none() {
            *self = fallback(Frames::among(ends.senders));
        }
        Ok(work.unwrap_or(1))
    }

    /// Whether nothing that it has started is still under way.
    fn is_idle(&self) -> bool {
        match self {
            Protocol::SendFrames(_) | Protocol::ReceiveFrames(_) | Protocol::ReceiveSingleCopy(_) => true,
            Protocol::SendSingleCopy(sender) => sender.is_idle(),
            Protocol::SendRdma(sender) => sender.is_idle(),
            Protocol::ReceiveRdma(receiver) => receiver.is_idle(),
        }
    }
}

pub struct Endpoint {
    link: Link,
    history: Arc<History>,
    /// Whether all members are local peers, whose answers come soon enough to spin for.
    all_local: bool,
    preposted: RefCell<Preposted>,
    reusable: Cell<rdma::Reusable>,
    /// When the task must next yield. None in a step on small data.
    yield_at: Cell<Option<Instant>>,
    /// The work since the clock was last read.
    untimed_bytes: Cell<usize>,
}

impl Endpoint {
    pub fn new(comm: Rc<Comm>, context: u64, pes: &[u32], history: Arc<History>, pool: Rc<ScratchPool>) -> Endpoint {
        let all_local = pes.iter().all(|&pe| comm.host.mapped(pe).is_some());
        let link = Link { comm, context, scratch: Scratch::new(pool) };
        let (preposted, reusable, yield_at, untimed_bytes) = Default::default();
        Endpoint { link, history, all_local, preposted, reusable, yield_at, untimed_bytes }
    }

    /// Polls `ready`, and fails if the team has. In a step on large data the others are at the same work, so this
    /// spins for the rest of the yield budget.
    fn poll<T>(&self, mut ready: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
        let mut look = || ready()?.map_or_else(|| self.history.check().map(|()| None), |value| Ok(Some(value)));
        match (look()?, self.yield_at.get()) {
            (None, Some(end)) => self.link.comm.spin_until(end.saturating_duration_since(Instant::now()), look),
            (value, _) => Ok(value),
        }
    }

    fn renew_yield_budget(&self) {
        self.yield_at.set(Some(Instant::now() + YIELD_BUDGET));
    }
}

impl P2p for Endpoint {
    /// A full frame says that the message goes on.
    #[inline]
    fn send(&self, pe: u32, mut message: &[u8]) -> Result<()> {
        while let Some((frame, rest)) = message.split_at_checked(MAX_BODY) {
            self.link.post(pe, Stream::Messages, frame)?;
            message = rest;
        }
        self.link.post(pe, Stream::Messages, message)
    }

    /// A message of one frame is read where it arrived, with no copy.
    #[inline]
    async fn receive(&self, pe: u32, mut read: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut joined = Vec::new();
        let mut take = |queues: &mut Queues| loop {
            let accept = |frame: &[u8]| {
                let is_last = frame.len() < MAX_BODY;
                if is_last && joined.is_empty() {
                    return Some(read(frame));
                }
                joined.extend_from_slice(frame);
                is_last.then(|| read(&joined))
            };
            match queues.take_with(pe, self.link.tag(Stream::Messages), accept) {
                None => return Ok(false),
                Some(None) => {}
                Some(Some(result)) => return result.map(|()| true),
            }
        };
        let comm = &*self.link.comm;
        if comm.try_inline(self.all_local, &mut take)? {
            return Ok(());
        }
        comm.until_delivered(self.link.context, || self.poll(|| Ok(take(&mut comm.queues())?.then_some(())))).await
    }

    async fn transfer(&self, transfer: Transfer<'_>) -> Result<()> {
        let Transfer { source, sends, target, receives, landing, senders, kept: (mut kept, at) } = transfer;
        let (link, mark, shift) = (&self.link, self.link.scratch.mark(), at.wrapping_sub(kept.start));
        let ends = Ends { link, source, target, landing, senders };
        let (mut bounce, mut rdma) = (BounceBuffer::default(), Shared::new(&self.preposted, self.reusable.take()));
        // Receivers go first, since a remote sender waits for their clear-to-send.
        let mut lists = [(receives, false), (sends, true)].map(|(flows, sends)| {
            let is_local = |flow: &Flow| link.comm.host.mapped(flow.pe).is_some();
            let choose = |flow: Flow| (Protocol::choose(flow.range.len(), is_local(&flow), sends, senders), flow);
            Vec::from_iter(flows.into_iter().map(choose))
        });
        if self.yield_at.get().is_none() {
            self.renew_yield_budget();
        }
        loop {
            for flows in &mut lists {
                flows.retain(|(protocol, flow)| !flow.range.is_empty() || !protocol.is_idle());
            }
            if lists.iter().all(Vec::is_empty) {
                break;
            }
            let mut advance = || {
                // A team that has failed starts nothing more.
                self.history.check()?;
                let mut work = 0;
                // Flows to or from one PE share its streams, and so go one after the other.
                for flows in lists.iter_mut().flat_map(|flows| flows.chunk_by_mut(|a, b| a.1.pe == b.1.pe)) {
                    let (protocol, flow) = &mut flows[0];
                    work += protocol.step(flow, &ends, &mut bounce, &mut rdma)?;
                }
                if work == 0 && !kept.is_empty() {
                    let piece = take_front(&mut kept, IDLE_COPY);
                    target.copy_from(piece.start.wrapping_add(shift), source, &piece)?;
                    link.comm.progress();
                    work = piece.len();
                }
                Ok((work > 0).then_some(work))
            };
            let work = link.comm.until(|| self.poll(&mut advance)).await?;
            self.spend(work).await;
        }
        self.reusable.set(rdma.reusable);
        link.scratch.release_after(mark);
        copy(self, source, kept.clone(), target, kept.start.wrapping_add(shift)).await
    }

    fn pin<'a>(&self, buffer: &Buffer<'a>, bytes: usize) -> Buffer<'a> {
        let Some((block, origin)) = buffer.find_in(&self.link.comm.heap, bytes) else {
            return buffer.clone();
        };
        self.link.scratch.hold(block.clone());
        Buffer::Heap { block, origin }
    }

    fn scratch(&self, bytes: usize) -> Result<Arc<Block>> {
        self.link.take_scratch(bytes)
    }

    fn peer_memory(&self, pe: u32, offset: usize, len: usize) -> Result<Span<'_>> {
        self.link.peer_memory(pe, offset, len)
    }

    async fn spend(&self, bytes: usize) {
        let untimed = self.untimed_bytes.get() + bytes;
        self.untimed_bytes.set(if untimed < STRIDE { untimed } else { 0 });
        if untimed >= STRIDE && self.yield_at.get().is_none_or(|end| Instant::now() >= end) {
            self.link.comm.yield_now().await;
            self.renew_yield_budget();
        }
    }

    fn begin_large_step(&self) {
        self.preposted.borrow_mut().renew();
        self.reusable.take();
        self.renew_yield_budget();
    }

    #[inline]
    fn end_step(&self) {
        self.yield_at.set(None);
        self.link.scratch.release_all();
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // After a failure a sender may yet write to a pre-posted buffer, so those go to the quarantine too.
        if self.history.check().is_err() {
            self.preposted.take().into_blocks().for_each(|block| self.link.scratch.hold(block));
        }
        self.link.comm.queues().mailbox.forget(self.link.context);
    }
}
