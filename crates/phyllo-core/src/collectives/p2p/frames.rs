//! The eager protocol for a flow: one piece in each frame, under credit-based flow control.

use super::interface::Flow;
use super::link::{Ends, Stream};
use super::ranges::take_front;
use crate::Result;
use crate::collectives::check::corrupt;
use crate::transport::{MAX_BODY, VirtualChannel};

/// The bytes that may wait in a receiver's mailbox, from all senders together.
const MAILBOX_BYTES: usize = 4 << 20;
const SMALLEST_PIECE: usize = 1 << 10;

/// Either end of a flow. A sender may be two batches of pieces ahead, and each credit allows one more batch.
pub struct Frames {
    piece_bytes: usize,
    batch: usize,
    /// Pieces sent or received so far.
    pieces: usize,
    /// How many pieces the sender may have sent.
    allowed: usize,
}

impl Frames {
    /// For one of `senders` flows that share the receiver's mailbox.
    pub fn among(senders: usize) -> Frames {
        let batch_bytes = MAILBOX_BYTES / 2 / senders;
        let piece_bytes = (1 << batch_bytes.max(SMALLEST_PIECE).ilog2()).min(MAX_BODY);
        let batch = (batch_bytes / piece_bytes).max(1);
        Frames { piece_bytes, batch, pieces: 0, allowed: 2 * batch }
    }

    pub fn send(&mut self, flow: &mut Flow, ends: &Ends<'_>) -> Result<usize> {
        let link = ends.link;
        if self.pieces == self.allowed {
            if link.take(flow.pe, Stream::Credits).is_none() {
                return Ok(0);
            }
            self.allowed += self.batch;
        }
        // A piece that finds no room waits in the backlog, whose draining wakes this task.
        if link.comm.queues().backlog_bytes(VirtualChannel::Native) >= self.piece_bytes {
            return Ok(0);
        }
        let piece = take_front(&mut flow.range, self.piece_bytes);
        ends.source.with(&piece, |bytes| link.post(flow.pe, Stream::Pieces, bytes))?;
        self.pieces += 1;
        Ok(2 * piece.len())
    }

    pub fn receive(&mut self, flow: &mut Flow, ends: &Ends<'_>) -> Result<usize> {
        let Some(bytes) = ends.link.take(flow.pe, Stream::Pieces) else { return Ok(0) };
        let piece = take_front(&mut flow.range, self.piece_bytes);
        if bytes.len() != piece.len() {
            return Err(corrupt(flow.pe));
        }
        ends.land(piece.start, &bytes)?;
        self.pieces += 1;
        // Only credit that the sender needs is given, so none is left over for a later flow.
        if self.pieces.is_multiple_of(self.batch) && flow.range.len() > self.batch * self.piece_bytes {
            ends.link.post(flow.pe, Stream::Credits, &[])?;
        }
        Ok(piece.len())
    }
}
