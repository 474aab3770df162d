//! The single-copy rendezvous protocol, for a large flow within a host. The sender says where in its heap the bytes
//! lie, and the receiver copies them from there and returns a credit. Bytes from outside the heap pass through a
//! bounce buffer piece by piece, so that the sender's copy overlaps the receiver's.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::buffer::Buffer;
use super::interface::{Flow, STRIDE};
use super::link::{Ends, Stream};
use super::ranges::{front, take_front};
use crate::Result;
use crate::collectives::check::corrupt;
use crate::memory::heap::Block;

const SLOTS: usize = 8;
const SLOT_BYTES: usize = 128 << 10;
const SMALLEST_PIECE: usize = 16 << 10;

/// All flows of a transfer share one, so the receivers of the same piece read one copy of it.
#[derive(Default)]
pub struct BounceBuffer {
    block: Option<Arc<Block>>,
    /// For each slot, the range of the source that it holds, and how many receivers have yet to read it.
    slots: [(Range<usize>, usize); SLOTS],
}

impl BounceBuffer {
    /// Returns the slot that now holds the piece, and its offset in the heap. None while all slots are in use.
    fn put(&mut self, ends: &Ends<'_>, piece: &Range<usize>) -> Result<Option<(usize, usize)>> {
        let holding = self.slots.iter().position(|(held, _)| held == piece);
        let free = || self.slots.iter().position(|&(_, readers)| readers == 0);
        let Some(slot) = holding.or_else(free) else { return Ok(None) };
        let block = match &mut self.block {
            Some(block) => block,
            none => none.insert(ends.link.take_scratch(SLOTS * SLOT_BYTES)?),
        };
        if holding.is_none() {
            Buffer::standing_in(block, 0).copy_from(slot * SLOT_BYTES, ends.source, piece)?;
        }
        self.slots[slot] = (piece.clone(), self.slots[slot].1 + 1);
        Ok(Some((slot, block.offset() + slot * SLOT_BYTES)))
    }
}

pub struct Sender {
    piece_bytes: usize,
    /// An entry for each piece that awaits its credit: its slot, if it is in the bounce buffer.
    unread: VecDeque<Option<usize>>,
}

impl Sender {
    pub fn new(len: usize) -> Sender {
        let piece_bytes = (len / SLOTS).next_power_of_two().clamp(SMALLEST_PIECE, SLOT_BYTES);
        Sender { piece_bytes, unread: VecDeque::new() }
    }

    pub fn is_idle(&self) -> bool {
        self.unread.is_empty()
    }

    pub fn step(&mut self, flow: &mut Flow, ends: &Ends<'_>, bounce: &mut BounceBuffer) -> Result<usize> {
        let mut work = 0;
        while !self.is_idle() && ends.link.take(flow.pe, Stream::Credits).is_some() {
            if let Some(Some(slot)) = self.unread.pop_front() {
                bounce.slots[slot].1 -= 1;
            }
            work += 1;
        }
        if flow.range.is_empty() {
            return Ok(work);
        }
        let (offset, len, slot) = match ends.source.heap_offset(flow.range.start) {
            Some(offset) => (offset, flow.range.len(), None),
            None => {
                let piece = front(&flow.range, self.piece_bytes);
                let Some((slot, offset)) = bounce.put(ends, &piece)? else { return Ok(work) };
                work += piece.len();
                (offset, piece.len(), Some(slot))
            }
        };
        ends.link.post(flow.pe, Stream::ReadyToSend, bytemuck::bytes_of(&[offset, len]))?;
        flow.range.start += len;
        self.unread.push_back(slot);
        Ok(work + 1)
    }
}

#[derive(Default)]
pub struct Receiver {
    /// What is left of the current piece, as offsets in the sender's heap.
    unread: Range<usize>,
}

impl Receiver {
    pub fn step(&mut self, flow: &mut Flow, ends: &Ends<'_>) -> Result<usize> {
        let link = ends.link;
        if self.unread.is_empty() {
            let Some(frame) = link.take(flow.pe, Stream::ReadyToSend) else { return Ok(0) };
            let [offset, len]: [usize; 2] = bytemuck::try_pod_read_unaligned(&frame).map_err(|_| corrupt(flow.pe))?;
            self.unread = offset..offset.saturating_add(len);
            if self.unread.is_empty() || len > flow.range.len() {
                return Err(corrupt(flow.pe));
            }
        }
        let chunk = take_front(&mut self.unread, STRIDE);
        let at = take_front(&mut flow.range, chunk.len()).start;
        ends.land(at, link.peer_memory(flow.pe, chunk.start, chunk.len())?)?;
        if self.unread.is_empty() {
            link.post(flow.pe, Stream::Credits, &[])?;
        }
        Ok(chunk.len())
    }
}
