//! Large flows over the fabric. The sender offers each piece in registered memory, and the receiver reads it by RMA,
//! which spares the provider's own copies and cuts.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use phyllo_fabric::{Registration, Window};

use super::Call;
use super::header::{Stream, corrupt};
use super::memory::Memory;
use super::transfer::{Flow, Landing};
use crate::Result;
use crate::heap::Block;
use crate::net::Net;
use crate::transport::fabric::{Fabric, PIECE_BYTES, Ticket, Work, span_of};

/// A smaller flow goes faster as frames, which need no requests.
const SMALLEST_FLOW: usize = 48 << 10;
/// Pieces that a transfer may have on offer, and that it may be reading.
const SLOTS: usize = 4;

/// Where a task puts pieces that are not in registered memory. None if that could not be registered either.
pub type Shelf = OnceCell<Option<(Arc<Block>, Window)>>;

/// What the flows of one transfer share.
pub struct Slots {
    free: Vec<usize>,
    reading: usize,
}

impl Default for Slots {
    fn default() -> Slots {
        Slots { free: (0..SLOTS).rev().collect(), reading: 0 }
    }
}

pub struct Read {
    ticket: Ticket,
    buffer: Registration,
    len: usize,
}

impl Call {
    /// Whether a flow that has not begun should go by offers.
    pub(super) fn should_offer(&self, flow: &Flow) -> Result<bool> {
        if flow.range.len() < SMALLEST_FLOW || self.runtime.host.mapped(flow.pe).is_some() {
            return Ok(false);
        }
        if self.shelf.get().is_none() {
            let block = self.scratch(SLOTS * PIECE_BYTES)?;
            let window = self.expose(&block)?;
            self.shelf.get_or_init(|| window.map(|window| (block, window)));
        }
        Ok(matches!(self.shelf.get(), Some(Some(_))))
    }

    /// None past the limit on locked memory, in which case the data takes a way with more copies.
    fn expose(&self, block: &Block) -> Result<Option<Window>> {
        Ok(self.runtime.net().fabric()?.expose(block).ok())
    }

    /// Returns a measure of the work done, which is 0 if it has to wait.
    pub(super) fn offer_some(&self, flow: &mut Flow, source: &Memory, slots: &mut Slots) -> Result<usize> {
        if !flow.offers.is_empty() && self.runtime.net().take(flow.pe, self.team.tag(Stream::Credits)).is_some() {
            slots.free.extend(flow.offers.pop_front());
            return Ok(1);
        }
        let Some(slot) = (!flow.range.is_empty()).then(|| slots.free.pop()).flatten() else { return Ok(0) };
        let len = flow.range.len().min(PIECE_BYTES).min(self.runtime.net().fabric()?.max_transfer);
        let (window, offset) = self.display(source, flow.range.start..flow.range.start + len, slot)?;
        let offer = [window.base, window.key, offset as u64, len as u64];
        self.runtime.post(flow.pe, self.team.tag(Stream::References), bytemuck::bytes_of(&offer))?;
        flow.range.start += len;
        flow.offers.push_back(slot);
        Ok(2 * len)
    }

    /// Where a peer can read a piece.
    fn display(&self, source: &Memory, piece: Range<usize>, slot: usize) -> Result<(Window, usize)> {
        if let Some((block, offset)) = source.in_block(piece.start)
            && let Some(window) = self.expose(block)?
        {
            return Ok((window, offset));
        }
        let (shelf, window) = self.shelf.get().and_then(Option::as_ref).expect("offers begin only with a shelf");
        self.with(source, &piece, |piece| shelf.span().slice(slot * PIECE_BYTES, piece.len())?.copy_from(piece))?;
        Ok((*window, slot * PIECE_BYTES))
    }

    pub(super) fn fetch_some(
        &self,
        flow: &mut Flow,
        target: &Memory,
        landing: Landing,
        slots: &mut Slots,
    ) -> Result<usize> {
        if flow.reads.front().is_some_and(|read| read.ticket.get().is_some())
            && let Some(Read { buffer, len, .. }) = flow.reads.pop_front()
        {
            slots.reading -= 1;
            self.runtime.post(flow.pe, self.team.tag(Stream::Credits), &[])?;
            span_of(&buffer).slice(0, len)?.with_bytes(|bytes| self.land(flow, bytes, target, landing))?;
            return Ok(len);
        }
        self.start_read(&mut self.runtime.net(), flow, slots)
    }

    pub(super) fn start_read(&self, net: &mut Net, flow: &mut Flow, slots: &mut Slots) -> Result<usize> {
        if slots.reading == SLOTS || !net.fabric()?.has_room(flow.pe) {
            return Ok(0);
        }
        let Some(offer) = net.take(flow.pe, self.team.tag(Stream::References)) else { return Ok(0) };
        let [base, key, offset, len]: [u64; 4] =
            bytemuck::try_pod_read_unaligned(&offer).map_err(|_| corrupt(flow.pe))?;
        let (len, requested) = (len as usize, flow.reads.iter().map(|read| read.len).sum::<usize>());
        if len == 0 || len > PIECE_BYTES.min(flow.range.len() - requested) {
            return Err(corrupt(flow.pe));
        }
        let buffer = net.fabric()?.buffer(len)?;
        let read = |_: &mut Fabric| Ok(Work::Read(Window { base, key }, offset, buffer.clone(), 0..len));
        // There was room, so only a world that has failed refuses, and that ends the task.
        if let Some(ticket) = net.start_on_fabric(flow.pe, read)? {
            slots.reading += 1;
            flow.reads.push_back(Read { ticket, buffer, len });
        }
        Ok(1)
    }
}
