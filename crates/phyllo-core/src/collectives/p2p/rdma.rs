//! The RDMA-write rendezvous protocol, for a large flow between hosts. For each piece, the receiver sends a
//! clear-to-send that names registered memory, and the sender writes there. The write signals its own arrival where
//! the provider allows; elsewhere a frame follows once it has completed.
//!
//! A step returns None if the receiver is past its limit on locked memory. The rest of the flow then goes as frames.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use phyllo_fabric::{Registration, RemoteKey};
use phyllo_kernels::reduce::Side;

use super::buffer::Buffer;
use super::interface::{Flow, Landing};
use super::link::{Ends, Link, Stream};
use super::preposted::{Destination, Destinations, Preposted};
use super::ranges::front;
use crate::Result;
use crate::collectives::check::corrupt;
use crate::memory::heap::Block;
use crate::transport::ofi::{CompletionFlag, Fabric, PIECE_BYTES, Work, span_of};

/// How many pieces a transfer may have cleared, and how many it may be writing.
const IN_FLIGHT: usize = 4;

/// Buffer reuse: ranges of results, each with a copy in the registered memory where its operand arrived. The next
/// transfer sends them from there, which saves it a copy.
pub type Reusable = Vec<(Range<usize>, Buffer<'static>)>;

/// What the flows of one transfer share.
pub struct Shared<'a> {
    preposted: &'a RefCell<Preposted>,
    /// The receive pool: registered scratch with a slot for each piece. The inner None says that registering failed.
    pool: Option<Option<(Arc<Block>, RemoteKey)>>,
    cleared: [bool; IN_FLIGHT],
    writing: usize,
    /// Only one flow copies a piece ahead of its clear-to-send, which bounds the send buffers.
    has_staged: bool,
    /// What the transfer before left for this one, and what this one leaves for the next.
    inherited: Reusable,
    pub reusable: Reusable,
}

impl<'a> Shared<'a> {
    pub fn new(preposted: &'a RefCell<Preposted>, inherited: Reusable) -> Shared<'a> {
        let (pool, cleared, writing, has_staged, reusable) = Default::default();
        Shared { preposted, pool, cleared, writing, has_staged, inherited, reusable }
    }

    fn pool(&mut self, link: &Link) -> Result<Option<(Arc<Block>, RemoteKey)>> {
        if self.pool.is_none() {
            let block = link.take_scratch(IN_FLIGHT * PIECE_BYTES)?;
            self.pool = Some(link.expose(&block)?.map(|window| (block, window)));
        }
        Ok(self.pool.clone().flatten())
    }

    /// Registered memory that holds a piece of the source: its own if it can be pinned, and else a copy.
    fn stage(&self, fabric: &mut Fabric, source: &Buffer<'_>, piece: &Range<usize>) -> Result<Staged> {
        let source = self.inherited.iter().find(|(range, _)| range == piece).map_or(source, |(_, copy)| copy);
        if let Some((block, offset)) = source.in_block(piece.start)
            && let Some(pinned) = fabric.pin(block)
        {
            return Ok((pinned, offset..offset + piece.len()));
        }
        let buffer = fabric.buffer(piece.len())?;
        source.with(piece, |bytes| span_of(&buffer).copy_from(bytes))?;
        Ok((buffer, 0..piece.len()))
    }
}

type Staged = (Registration, Range<usize>);

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct ClearToSend {
    /// Zeros if the receiver has no registered memory.
    destination: Destination,
    /// Zeros unless the receiver has just pre-posted a buffer for this sender.
    preposted: Destinations,
}

fn piece_bytes(fabric: &Fabric) -> usize {
    PIECE_BYTES.min(fabric.max_transfer)
}

/// A piece that the sender may write.
struct Expected {
    range: Range<usize>,
    destination: Destination,
    /// The block that it arrives in, unless that is the target itself.
    via: Option<Arc<Block>>,
    /// The slot of the receive pool that it occupies, unless it has a pre-posted one.
    slot: Option<usize>,
}

impl Expected {
    fn has_arrived(&self, link: &Link, pe: u32) -> Result<bool> {
        let mut queues = link.comm.queues();
        Ok(queues.fabric()?.take_signal(self.destination.signal)
            || queues.mailbox.take(pe, link.tag(Stream::Written)).is_some())
    }

    fn land(&self, ends: &Ends<'_>, shared: &mut Shared<'_>) -> Result<()> {
        let (range, offset) = (&self.range, self.destination.offset as usize);
        self.slot.iter().for_each(|&slot| shared.cleared[slot] = false);
        let Some(block) = &self.via else { return Ok(()) };
        let piece = block.span().slice(offset, range.len())?;
        match ends.landing {
            // No other piece comes to a pre-posted slot in this step. A target in the heap is sent from where it is.
            Landing::CombineAndForward(reduction, side) if self.slot.is_none() && ends.target.in_block(0).is_none() => {
                shared.reusable.push((range.clone(), Buffer::standing_in(block, range.start.wrapping_sub(offset))));
                ends.target.with(range, |own| match side {
                    Side::Left => reduction.combine_twice([own, piece], own, piece),
                    Side::Right => reduction.combine_twice([own, piece], piece, own),
                })
            }
            _ => ends.land(range.start, piece),
        }
    }
}

#[derive(Default)]
pub struct Receiver(VecDeque<Expected>);

impl Receiver {
    pub fn is_idle(&self) -> bool {
        self.0.is_empty()
    }

    pub fn step(&mut self, flow: &mut Flow, ends: &Ends<'_>, shared: &mut Shared<'_>) -> Result<Option<usize>> {
        let (link, mut preposted, mut work) = (ends.link, shared.preposted.borrow_mut(), 0);
        if let Some(piece) = self.0.front()
            && piece.has_arrived(link, flow.pe)?
        {
            piece.land(ends, shared)?;
            work += piece.range.len();
            self.0.pop_front();
        }
        if flow.range.is_empty() {
            return Ok(Some(work));
        }
        let range = front(&flow.range, piece_bytes(link.comm.queues().fabric()?));
        let piece = if let Some((destination, block)) = preposted.next_from(flow.pe) {
            Expected { range, destination, via: Some(block), slot: None }
        } else {
            let Some(slot) = shared.cleared.iter().position(|&cleared| !cleared) else { return Ok(Some(work)) };
            let post = |frame: ClearToSend| link.post(flow.pe, Stream::ClearToSend, bytemuck::bytes_of(&frame));
            let Some((pool, window)) = shared.pool(link)? else {
                // Frames can take over only once nothing of the flow is under way.
                return if self.is_idle() { post(ClearToSend::default()).map(|()| None) } else { Ok(Some(work)) };
            };
            let direct = match (ends.landing, ends.target.in_block(range.start)) {
                (Landing::Copy, Some((block, at))) => link.expose(block)?.map(|window| Destination::new(window, at)),
                _ => None,
            };
            let destination = direct.unwrap_or_else(|| Destination::new(window, slot * PIECE_BYTES));
            post(ClearToSend { destination, preposted: preposted.post_for(link, flow.pe)? })?;
            shared.cleared[slot] = true;
            Expected { range, destination, via: direct.is_none().then_some(pool), slot: Some(slot) }
        };
        flow.range.start = piece.range.end;
        self.0.push_back(piece);
        Ok(Some(work + 1))
    }
}

#[derive(Default)]
pub struct Sender {
    /// The first piece, copied while its clear-to-send is on the way.
    staged: Option<Staged>,
    writes: VecDeque<CompletionFlag>,
    /// Whether the receiver has asked for frames.
    declined: bool,
}

impl Sender {
    pub fn is_idle(&self) -> bool {
        self.writes.is_empty()
    }

    pub fn step(&mut self, flow: &mut Flow, ends: &Ends<'_>, shared: &mut Shared<'_>) -> Result<Option<usize>> {
        let (link, mut preposted) = (ends.link, shared.preposted.borrow_mut());
        if self.writes.front().is_some_and(|flag| flag.get().is_some()) {
            self.writes.pop_front();
            shared.writing -= 1;
            if !link.comm.queues().fabric()?.has_signals() {
                link.post(flow.pe, Stream::Written, &[])?;
            }
            return Ok(Some(1));
        }
        if self.declined {
            return Ok((!self.is_idle()).then_some(0));
        }
        if flow.range.is_empty() || shared.writing == IN_FLIGHT {
            return Ok(Some(0));
        }
        let mut queues = link.comm.queues();
        let piece = front(&flow.range, piece_bytes(queues.fabric()?));
        if !std::mem::replace(&mut shared.has_staged, true) {
            // A failure is no error yet, as the receiver may ask for frames.
            self.staged = shared.stage(queues.fabric()?, ends.source, &piece).ok();
        }
        if !queues.fabric()?.has_room(flow.pe) {
            return Ok(Some(0));
        }
        let destination = match preposted.next_to(flow.pe) {
            Some(destination) => destination,
            None => {
                let Some(frame) = queues.mailbox.take(flow.pe, link.tag(Stream::ClearToSend)) else {
                    return Ok(Some(0));
                };
                let frame: ClearToSend = bytemuck::try_pod_read_unaligned(&frame).map_err(|_| corrupt(flow.pe))?;
                preposted.learn(flow.pe, frame.preposted);
                frame.destination
            }
        };
        let (Some(window), Destination { offset, signal, .. }) = (destination.window(), destination) else {
            self.declined = true;
            return Ok(Some(1));
        };
        let write = |fabric: &mut Fabric| {
            let (memory, range) = self.staged.take().map_or_else(|| shared.stage(fabric, ends.source, &piece), Ok)?;
            Ok(match fabric.has_signals() {
                true => Work::Signal(window, offset, memory, range, signal),
                false => Work::Write(window, offset, memory, range),
            })
        };
        // There was room, so only a world that has failed refuses the write, and that ends the task.
        if let Some(flag) = queues.start_on_fabric(flow.pe, write)? {
            self.writes.push_back(flag);
            shared.writing += 1;
            flow.range.start = piece.end;
        }
        Ok(Some(2 * piece.len()))
    }
}
