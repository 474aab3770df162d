//! Frames between PEs of one host. Each heap holds a ring for every local sender and virtual channel.

mod ring;
#[cfg(test)]
mod ring_tests;

use std::sync::Arc;

use phyllo_kernels::span::{ConstSpan, Span};

use self::ring::{Head, Ring};
use super::frame::{Frame, MAX_BODY, Storage, Tag, VirtualChannel};
use super::interface::{Transport, WaitOn};
use crate::memory::heap::Mapping;
use crate::memory::host::{CONTROL_BYTES, Host, LocalPeer};
use crate::{Result, bail};

/// The room for each ring, which holds the largest.
const RING_STRIDE: usize = 576 << 10;
/// How many frames are taken from one sender before the others have their turn.
const BURST: u32 = 64;

/// The bytes at the start of each heap that the control area and the rings take, on a host of this many PEs.
pub fn reserved_bytes(members: usize) -> usize {
    ring_offset(members, VirtualChannel::Native)
}

#[inline]
fn ring_offset(sender_rank: usize, channel: VirtualChannel) -> usize {
    CONTROL_BYTES + (2 * sender_rank + channel as usize) * RING_STRIDE
}

/// The cursors and slots of the message channel from `sender_rank` to the owner of `heap`.
pub fn message_slots(heap: &Mapping, sender_rank: usize) -> Result<Span<'_>> {
    heap.span().slice(ring_offset(sender_rank, VirtualChannel::Messages), Ring::<Span>::BODIES_AT)
}

/// A local peer that has connected to this PE.
struct Sender {
    pe: u32,
    rank: usize,
    /// The frame of the native channel that is on loan.
    lent: Option<Head>,
}

pub struct Shm {
    host: Arc<Host>,
    ring_bytes: usize,
    /// By rank: whether this PE has connected to that local peer.
    connected: Vec<bool>,
    /// Only these senders' rings are read, so the others never get pages.
    senders: Vec<Sender>,
    /// By virtual channel, the index of the sender whose turn it is.
    turns: [usize; 2],
    /// How many native frames have been taken in this turn.
    burst: u32,
}

impl Shm {
    pub fn new(host: Arc<Host>) -> Shm {
        let members = host.local_peers().len();
        // The rings' memory grows with the square of the members, so those of a large host are short.
        let ring_bytes = Ring::<Span>::BODIES_AT + if members <= 8 { 8 * MAX_BODY } else { 2 * MAX_BODY };
        Shm { host, ring_bytes, connected: vec![false; members], senders: Vec::new(), turns: [0; 2], burst: 0 }
    }

    /// Has a local peer read this PE's rings from here on. `try_send` does so itself.
    #[inline]
    pub fn connect(&mut self, rank: usize) {
        if !std::mem::replace(&mut self.connected[rank], true) {
            self.host.local_peers()[rank].add_sender(self.host.own().rank);
        }
    }

    /// For a caller that knows which frame it wants: shows `take` the next native frame from `source`, if there is
    /// one, and consumes it if `take` returns true. False if it could not look: `source` is new, or has a frame on loan.
    #[inline]
    pub fn receive_from(&self, source: u32, take: impl FnOnce(Tag, &[u8]) -> bool) -> Result<bool> {
        let sender = self.senders.iter().find(|sender| sender.pe == source && sender.lent.is_none());
        sender.map_or(Ok(false), |sender| pop(self.incoming(sender, VirtualChannel::Native)?, take).map(|_| true))
    }

    #[inline]
    fn ring<'a>(&self, receiver: &'a LocalPeer, sender_rank: usize, channel: VirtualChannel) -> Result<Ring<Span<'a>>> {
        receiver.heap.span().slice(ring_offset(sender_rank, channel), self.ring_bytes).map(Ring)
    }

    #[inline]
    fn incoming(&self, sender: &Sender, channel: VirtualChannel) -> Result<Ring<Span<'_>>> {
        self.ring(self.host.own(), sender.rank, channel)
    }

    #[inline]
    fn accept_connections(&mut self) {
        while let Some(rank) = self.host.own().sender(self.senders.len())
            && let Some(peer) = self.host.local_peers().get(rank)
        {
            self.senders.push(Sender { pe: peer.pe, rank, lent: None });
        }
    }

    /// The senders' indices, starting with the one whose turn it is.
    #[inline]
    fn in_turn(&self, channel: VirtualChannel) -> impl Iterator<Item = usize> + use<> {
        let first = self.turns[channel as usize];
        (first..self.senders.len()).chain(0..first)
    }

    #[inline]
    fn has_frames(&mut self, channel: VirtualChannel) -> bool {
        self.accept_connections();
        let mut free = self.senders.iter().filter(|sender| channel != VirtualChannel::Native || sender.lent.is_none());
        free.any(|sender| self.incoming(sender, channel).is_ok_and(Ring::has_frame))
    }
}

/// Shows `take` the ring's next frame, and consumes it if that returns true.
#[inline]
fn pop(ring: Ring<Span<'_>>, take: impl FnOnce(Tag, &[u8]) -> bool) -> Result<bool> {
    let Some(head) = ring.peek()? else { return Ok(false) };
    // SAFETY: only the sender writes to a ring's frames, and not to this one before `consume`.
    let taken = take(head.tag, unsafe { ring.0.slice(head.body_at, head.len)?.assume_unchanged() });
    if taken {
        ring.consume(head);
    }
    Ok(taken)
}

impl Transport for Shm {
    #[inline]
    fn try_send(&mut self, pe: u32, channel: VirtualChannel, tag: Tag, body: ConstSpan<'_>) -> Result<bool> {
        let rank = self.host.mapped(pe).expect("frames are routed here only for mapped PEs").rank;
        self.connect(rank);
        let receiver = &self.host.local_peers()[rank];
        let sent = self.ring(receiver, self.host.own().rank, channel)?.try_push(tag, body)?;
        if sent {
            receiver.ring_if_armed();
        }
        Ok(sent)
    }

    #[inline]
    fn receive(&mut self) -> Result<Option<Frame>> {
        self.accept_connections();
        for index in self.in_turn(VirtualChannel::Native) {
            let sender = &self.senders[index];
            let ring = self.incoming(sender, VirtualChannel::Native)?;
            let (None, Some(head)) = (sender.lent, ring.peek()?) else { continue };
            let body = ring.0.slice(head.body_at, head.len)?;
            let storage = Storage::Ring { _heap: self.host.own().heap.clone() };
            // SAFETY: the body lies in that heap. Its sender cannot reuse it before `release`, which takes the frame.
            let frame = unsafe { Frame::in_place(sender.pe, head.tag, *body, storage) };
            self.senders[index].lent = Some(head);
            self.burst = (self.burst + 1) % BURST;
            self.turns[VirtualChannel::Native as usize] = index + usize::from(self.burst == 0);
            return Ok(Some(frame));
        }
        Ok(None)
    }

    #[inline]
    fn release(&mut self, frame: Frame) -> Result<()> {
        let is_lent = |sender: &&mut Sender| sender.pe == frame.source && matches!(frame.storage, Storage::Ring { .. });
        let loan = self.senders.iter_mut().find(is_lent).and_then(|sender| Some((sender.rank, sender.lent.take()?)));
        let Some((rank, head)) = loan else {
            bail!(Communication, "a corrupt frame claims to come from the local PE {}", frame.source);
        };
        self.ring(self.host.own(), rank, VirtualChannel::Native).map(|ring| ring.consume(head))
    }

    #[inline]
    fn has_messages(&mut self) -> bool {
        self.has_frames(VirtualChannel::Messages)
    }

    fn take_messages(&mut self, accept: &mut dyn FnMut(u32, &[u8]) -> bool) -> Result<()> {
        let turn = &mut self.turns[VirtualChannel::Messages as usize];
        *turn = if *turn + 1 < self.senders.len() { *turn + 1 } else { 0 };
        for sender in self.in_turn(VirtualChannel::Messages).map(|index| &self.senders[index]) {
            let ring = self.incoming(sender, VirtualChannel::Messages)?;
            while pop(ring, |_, body| accept(sender.pe, body))? {}
        }
        Ok(())
    }

    fn prepare_wait(&mut self) -> Result<WaitOn> {
        self.host.own().arm();
        Ok(if self.has_frames(VirtualChannel::Native) { WaitOn::Nothing } else { WaitOn::Doorbell })
    }
}
