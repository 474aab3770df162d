//! Moving ranges of bytes between members, many at once, with a bound on what is under way.
//!
//! A neighbour reads heap memory in place, given a reference to it, and a distant member fetches large flows
//! (`fetch`). All else goes in pieces, one a frame.

use std::collections::VecDeque;
use std::ops::Range;

use super::Call;
use super::fetch::{Read, Slots};
use super::header::{Stream, corrupt};
use super::kernel::Reduction;
use super::memory::{CHUNK, Memory};
use crate::Result;
use crate::transport::{Lane, MAX_BODY};

/// Bytes that may wait in a receiver's mailbox, from all senders together.
const MAILBOX_BYTES: usize = 4 << 20;
const SMALLEST_PIECE: usize = 1 << 10;
/// Below this, a copy costs less than the wait for a reader to finish.
const SMALLEST_REFERENCE: usize = 8 << 10;

/// Bytes to or from a world PE. Those of one PE are listed together, and in the same order at both ends.
pub struct Flow {
    pub(super) pe: u32,
    /// What is still to move.
    pub(super) range: Range<usize>,
    /// Pieces moved, and how many the receiver has allowed beyond the first window.
    pieces: usize,
    credit: usize,
    /// Where the next byte lies in the sender's heap, once a reference has passed.
    reference: Option<usize>,
    /// Whether the sender has chosen to offer the pieces, the slots of those not yet read, and the receiver's reads.
    offering: bool,
    pub(super) offers: VecDeque<usize>,
    pub(super) reads: VecDeque<Read>,
}

impl Flow {
    pub fn new(pe: u32, range: Range<usize>) -> Flow {
        let (offers, reads) = Default::default();
        Flow { pe, range, pieces: 0, credit: 0, reference: None, offering: false, offers, reads }
    }
}

/// What a receiver does with the bytes.
#[derive(Clone, Copy)]
pub enum Landing {
    Copy,
    /// They are the left operand, and the target is the right one.
    Before(Reduction),
    After(Reduction),
}

pub struct Transfer<'a> {
    pub source: &'a Memory,
    pub sends: Vec<Flow>,
    pub target: &'a Memory,
    pub receives: Vec<Flow>,
    pub landing: Landing,
    /// How many members may send to one; the same on all of them.
    pub senders: usize,
}

/// A sender may be two batches of pieces ahead, and each credit allows one more.
#[derive(Clone, Copy)]
struct Window {
    piece: usize,
    batch: usize,
}

impl Call {
    pub(super) async fn transfer(&self, transfer: Transfer<'_>) -> Result<()> {
        let Transfer { source, mut sends, target, mut receives, landing, senders } = transfer;
        let batch_bytes = MAILBOX_BYTES / 2 / senders;
        let piece = (1 << batch_bytes.max(SMALLEST_PIECE).ilog2()).min(MAX_BODY);
        let window = Window { piece, batch: (batch_bytes / piece).max(1) };
        let mut slots = Slots::default();
        for flow in &mut sends {
            flow.offering = self.should_offer(flow)?;
        }
        loop {
            sends.retain(|flow| !flow.range.is_empty() || !flow.offers.is_empty());
            receives.retain(|flow| !flow.range.is_empty());
            if sends.is_empty() && receives.is_empty() {
                return Ok(());
            }
            let advance = || {
                let mut moved = 0;
                for flows in sends.chunk_by_mut(|a, b| a.pe == b.pe) {
                    moved += match &mut flows[0] {
                        flow if flow.offering => self.offer_some(flow, source, &mut slots)?,
                        flow => self.send_some(flow, source, window)?,
                    };
                }
                for flows in receives.chunk_by_mut(|a, b| a.pe == b.pe) {
                    moved += self.receive_some(&mut flows[0], target, landing, window, &mut slots)?;
                }
                self.team.history.check().map(|()| (moved > 0).then_some(moved))
            };
            let moved = self.runtime.until(advance).await?;
            self.pace(moved).await;
        }
    }

    /// Returns a measure of the work done, which is 0 if it has to wait.
    fn send_some(&self, flow: &mut Flow, source: &Memory, window: Window) -> Result<usize> {
        let mut net = self.runtime.net();
        if flow.reference.is_some() {
            let read = net.take(flow.pe, self.team.tag(Stream::Credits)).is_some();
            flow.range.start = if read { flow.range.end } else { flow.range.start };
            return Ok(usize::from(read));
        }
        if let Some(offset) = source.heap_offset(flow.range.start)
            && flow.range.len() >= SMALLEST_REFERENCE
            && self.runtime.host.mapped(flow.pe).is_some()
        {
            flow.reference = Some(offset);
            return net
                .send(flow.pe, Lane::Native, self.team.tag(Stream::References), &offset.to_le_bytes())
                .map(|()| 1);
        }
        if flow.pieces == flow.credit + 2 * window.batch {
            if net.take(flow.pe, self.team.tag(Stream::Credits)).is_none() {
                return Ok(0);
            }
            flow.credit += window.batch;
        }
        // A piece that finds no room waits in the backlog, whose draining wakes this task.
        if net.backlog_bytes(Lane::Native) >= window.piece {
            return Ok(0);
        }
        let piece = flow.range.start..flow.range.end.min(flow.range.start + window.piece);
        let tag = self.team.tag(Stream::Pieces);
        self.with(source, &piece, |span| span.with_bytes(|bytes| net.send(flow.pe, Lane::Native, tag, bytes)))?;
        (flow.range.start, flow.pieces) = (piece.end, flow.pieces + 1);
        Ok(2 * piece.len())
    }

    fn receive_some(
        &self,
        flow: &mut Flow,
        target: &Memory,
        landing: Landing,
        window: Window,
        slots: &mut Slots,
    ) -> Result<usize> {
        if !flow.reads.is_empty() {
            return self.fetch_some(flow, target, landing, slots);
        }
        if flow.reference.is_none() {
            let mut net = self.runtime.net();
            // Pieces come first, and the lock is held meanwhile: a reference beside them belongs to a later flow.
            let (source, len) = (flow.pe, window.piece.min(flow.range.len()));
            let land = |piece: &[u8]| match piece.len() {
                found if found == len => self.land(flow, piece, target, landing),
                _ => Err(corrupt(source)),
            };
            if net.take_with(source, self.team.tag(Stream::Pieces), land).transpose()?.is_some() {
                drop(net);
                flow.pieces += 1;
                // Only credit that the sender needs is given, so none is left over for a later flow.
                if flow.pieces.is_multiple_of(window.batch) && flow.range.len() > window.batch * window.piece {
                    self.runtime.post(flow.pe, self.team.tag(Stream::Credits), &[])?;
                }
                return Ok(len);
            }
            if self.runtime.host.mapped(source).is_none() {
                return self.start_read(&mut net, flow, slots);
            }
            let Some(frame) = net.take(flow.pe, self.team.tag(Stream::References)) else { return Ok(0) };
            flow.reference = Some(usize::from_le_bytes(frame.try_into().map_err(|_| corrupt(flow.pe))?));
        }
        let (offset, len) = (flow.reference.unwrap_or_default(), flow.range.len().min(CHUNK));
        self.neighbours_memory(flow.pe, offset, len)?.with_bytes(|bytes| self.land(flow, bytes, target, landing))?;
        flow.reference = Some(offset + len);
        if flow.range.is_empty() {
            self.runtime.post(flow.pe, self.team.tag(Stream::Credits), &[])?;
        }
        Ok(len)
    }

    pub(super) fn land(&self, flow: &mut Flow, bytes: &[u8], target: &Memory, landing: Landing) -> Result<()> {
        let range = flow.range.start..flow.range.start + bytes.len();
        flow.range.start = range.end;
        self.with(target, &range, |target| match landing {
            Landing::Copy => target.write(0, bytes),
            Landing::Before(reduction) => reduction.absorb(target, bytes, false),
            Landing::After(reduction) => reduction.absorb(target, bytes, true),
        })
    }
}
