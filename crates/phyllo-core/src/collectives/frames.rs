//! Flows that go as frames, one piece in each.

use super::header::{Stream, corrupt};
use super::memory::take_front;
use super::transfer::{Ends, Flow};
use crate::Result;
use crate::transport::{MAX_BODY, VirtualChannel};

/// Bytes that may wait in a receiver's mailbox, from all senders together.
const MAILBOX_BYTES: usize = 4 << 20;
const SMALLEST_PIECE: usize = 1 << 10;

/// A sender may be two batches of pieces ahead, and each credit allows one more.
#[derive(Clone, Copy)]
pub struct Allowance {
    piece: usize,
    batch: usize,
}

impl Allowance {
    pub fn among(senders: usize) -> Allowance {
        let batch_bytes = MAILBOX_BYTES / 2 / senders;
        let piece = (1 << batch_bytes.max(SMALLEST_PIECE).ilog2()).min(MAX_BODY);
        Allowance { piece, batch: (batch_bytes / piece).max(1) }
    }
}

#[derive(Default)]
pub struct Frames {
    pieces: usize,
    /// How many pieces the receiver has allowed beyond the first two batches.
    credit: usize,
}

impl Frames {
    pub fn send(&mut self, flow: &mut Flow, ends: &Ends<'_>) -> Result<usize> {
        let (call, Allowance { piece, batch }) = (ends.call, ends.allowance);
        if self.pieces == self.credit + 2 * batch {
            if call.take(flow.pe, Stream::Credits).is_none() {
                return Ok(0);
            }
            self.credit += batch;
        }
        // A piece that finds no room waits in the backlog, whose draining wakes this task.
        if call.comm.queues().backlog_bytes(VirtualChannel::Native) >= piece {
            return Ok(0);
        }
        let piece = take_front(&mut flow.range, piece);
        call.with(ends.source, &piece, |span| span.with_bytes(|bytes| call.post(flow.pe, Stream::Pieces, bytes)))?;
        self.pieces += 1;
        Ok(2 * piece.len())
    }

    pub fn take(&mut self, flow: &mut Flow, ends: &Ends<'_>) -> Result<usize> {
        let (call, Allowance { piece, batch }) = (ends.call, ends.allowance);
        let Some(bytes) = call.take(flow.pe, Stream::Pieces) else { return Ok(0) };
        let range = take_front(&mut flow.range, piece);
        if bytes.len() != range.len() {
            return Err(corrupt(flow.pe));
        }
        ends.land(range.start, &bytes)?;
        self.pieces += 1;
        // Only credit that the sender needs is given, so none is left over for a later flow.
        if self.pieces.is_multiple_of(batch) && flow.range.len() > batch * piece {
            call.post(flow.pe, Stream::Credits, &[])?;
        }
        Ok(range.len())
    }
}
