//! Frames between PEs of one host, through rings in the receiver's heap.

mod direct;
mod ring;

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use self::ring::Ring;
use super::{Deliver, MAX_BODY, Rest, Tag, Transport, VirtualChannel};
use crate::Result;
use crate::memory::heap::Mapping;
use crate::memory::host::{CONTROL_BYTES, Host, LocalPeer};
use phyllo_kernels::span::{ConstSpan, Span};

const RING_STRIDE: usize = 576 << 10;
/// One busy sender does not keep a poll from the others, or from returning.
const FRAMES_A_POLL: usize = 64;

struct Incoming {
    pe: u32,
    rank: usize,
}

pub struct Shm {
    host: Arc<Host>,
    ring_bytes: usize,
    /// By the local peer's rank on the host: whether it has been told to read this PE's rings.
    announced: Vec<bool>,
    /// Only the rings that a local peer has announced are read, so the others never get pages.
    incoming: Vec<Incoming>,
    next_sender: usize,
}

impl Shm {
    pub fn new(host: Arc<Host>) -> Shm {
        let count = host.local_peers().len();
        let bodies = if count <= 8 { 8 } else { 2 };
        let ring_bytes = ring::BYTES_AT + bodies * MAX_BODY;
        Shm { host, ring_bytes, announced: vec![false; count], incoming: Vec::new(), next_sender: 0 }
    }

    /// Has `receiver` read this PE's rings, for a writer other than `try_send`.
    pub fn introduce_to(&mut self, receiver: &LocalPeer) {
        introduce(&mut self.announced, receiver, self.host.own().rank);
    }

    #[inline]
    fn meet_new_senders(&mut self) {
        let contacts = self.host.own().contacts();
        while let Some(entry) = contacts.get(self.incoming.len())
            && let Some(rank) = (entry.load(Acquire) as usize).checked_sub(1)
            && let Some(sender) = self.host.local_peers().get(rank)
        {
            self.incoming.push(Incoming { pe: sender.pe, rank });
        }
    }

    #[inline]
    fn has_frames(&mut self, channel: VirtualChannel) -> bool {
        self.meet_new_senders();
        self.incoming
            .iter()
            .any(|from| ring(self.host.own(), from.rank, channel, self.ring_bytes).is_ok_and(Ring::has_frame))
    }
}

#[inline]
fn introduce(announced: &mut [bool], receiver: &LocalPeer, sender_rank: usize) {
    if !std::mem::replace(&mut announced[receiver.rank], true) {
        receiver.announce(sender_rank);
    }
}

/// The cursors and slots of the message channel from `sender_rank` to the owner of `heap`.
pub fn message_slots(heap: &Mapping, sender_rank: usize) -> Result<Span<'_>> {
    heap.span().slice(ring_offset(sender_rank, VirtualChannel::Messages), ring::BYTES_AT)
}

/// Where the rings end in each heap of a host that has this many PEs.
pub fn rings_end(members: usize) -> usize {
    ring_offset(members, VirtualChannel::Native)
}

#[inline]
fn ring_offset(sender_rank: usize, channel: VirtualChannel) -> usize {
    CONTROL_BYTES + (2 * sender_rank + channel as usize) * RING_STRIDE
}

#[inline]
fn ring(receiver: &LocalPeer, sender_rank: usize, channel: VirtualChannel, bytes: usize) -> Result<Ring<'_>> {
    receiver.heap.span().slice(ring_offset(sender_rank, channel), bytes).map(Ring)
}

impl Transport for Shm {
    #[inline]
    fn try_send<'b>(
        &mut self,
        pe: u32,
        channel: VirtualChannel,
        tag: Tag,
        body: impl Into<ConstSpan<'b>>,
    ) -> Result<bool> {
        let receiver = self.host.mapped(pe).expect("frames are routed here only for mapped PEs");
        let rank = self.host.own().rank;
        introduce(&mut self.announced, receiver, rank);
        let sent = ring(receiver, rank, channel, self.ring_bytes)?.try_push(tag, body)?;
        if sent {
            receiver.ring_if_armed();
        }
        Ok(sent)
    }

    #[inline]
    fn poll(&mut self, deliver: Deliver<'_>) -> Result<bool> {
        self.meet_new_senders();
        let mut any = false;
        for from in &self.incoming {
            let ring = ring(self.host.own(), from.rank, VirtualChannel::Native, self.ring_bytes)?;
            for _ in 0..FRAMES_A_POLL {
                if !ring.pop(|tag, body| deliver(from.pe, tag, body).map(|()| true))? {
                    break;
                }
                any = true;
            }
        }
        Ok(any)
    }

    #[inline]
    fn has_messages(&mut self) -> bool {
        self.has_frames(VirtualChannel::Messages)
    }

    fn take_messages(&mut self, accept: &mut dyn FnMut(u32, &[u8]) -> bool) -> Result<()> {
        let count = self.incoming.len();
        self.next_sender = if self.next_sender + 1 < count { self.next_sender + 1 } else { 0 };
        for index in (self.next_sender..count).chain(0..self.next_sender) {
            let from = &self.incoming[index];
            let ring = ring(self.host.own(), from.rank, VirtualChannel::Messages, self.ring_bytes)?;
            while ring.pop(|_, body| Ok(accept(from.pe, body)))? {}
        }
        Ok(())
    }

    fn rest(&mut self) -> Result<Rest> {
        self.host.own().arm();
        Ok(if self.has_frames(VirtualChannel::Native) { Rest::NotYet } else { Rest::Doorbell })
    }
}
