//! Region operations as the fabric's own reads, writes and atomics.

use std::collections::VecDeque;

use phyllo_fabric::{Registration, Window};

use super::{Direction, Shape};
use crate::Result;
use crate::comm::Comm;
use crate::memory::window::Part;
use crate::transport::ofi::{Fabric, Ticket, Work, atomics, span_of};
use phyllo_kernels::element::{Atomic, Op};
use phyllo_kernels::span::Span;

/// Smaller strided blocks go faster packed into frames.
const SMALLEST_STRIDED_BLOCK: usize = 8 << 10;
/// Below this, a copy costs less than finding and pinning the heap's block.
const SMALLEST_UNCOPIED: usize = 16 << 10;
/// Heartbeats share the connection, so no one operation may fill it for long.
const UNCOPIED_PIECE_BYTES: usize = 2 << 20;
/// A transfer keeps about this much under way, in 2 to 16 pieces.
const BYTES_IN_FLIGHT: usize = 2 << 20;

pub fn suits(part: Part, shape: Shape) -> bool {
    part.is_registered() && (shape.count <= 1 || shape.block >= SMALLEST_STRIDED_BLOCK)
}

fn window(part: Part) -> Window {
    Window { base: part.address, key: part.key }
}

/// Waits for room, then starts what `prepare` gives.
async fn start(comm: &Comm, pe: u32, mut prepare: impl FnMut(&mut Fabric) -> Result<Work>) -> Result<Ticket> {
    comm.until(|| comm.queues().start_on_fabric(pe, &mut prepare)).await
}

async fn finish(comm: &Comm, ticket: &Ticket) -> Result<u64> {
    comm.until(|| Ok(ticket.get().copied())).await
}

/// The registration of the task's buffer and the buffer's offset in it, if it is heap memory.
fn pinned(comm: &Comm) -> Result<Option<(Registration, usize)>> {
    let Some((block, offset)) = comm.with_buffers(|[local, ..]| comm.heap.block_holding(local)) else {
        return Ok(None);
    };
    Ok(comm.queues().fabric()?.pin(&block).map(|registration| (registration, offset)))
}

/// A read or write under way.
struct Piece {
    ticket: Ticket,
    /// The buffer that a read fills, with the offset and length of its bytes in the task's.
    landing: Option<(Registration, usize, usize)>,
}

impl Piece {
    /// `shape` has one block. `heap` is as from `pinned`; without it the bytes go through a buffer.
    async fn start(
        comm: &Comm,
        direction: Direction,
        part: Part,
        shape: Shape,
        heap: Option<&(Registration, usize)>,
    ) -> Result<Piece> {
        let Shape { block: bytes, local, remote, .. } = shape;
        let mut landing = None;
        let prepare = |fabric: &mut Fabric| {
            let (memory, at) = match heap {
                Some((memory, offset)) => (memory.clone(), offset + local.offset),
                None => (fabric.buffer(bytes)?, 0),
            };
            if direction == Direction::Get {
                landing = heap.is_none().then(|| (memory.clone(), local.offset, bytes));
                return Ok(Work::Read(window(part), remote.offset as u64, memory, at..at + bytes));
            }
            if heap.is_none() {
                comm.with_buffers(|[source, ..]| span_of(&memory).copy_from(source.slice(local.offset, bytes)?))?;
            }
            Ok(Work::Write(window(part), remote.offset as u64, memory, at..at + bytes))
        };
        let ticket = start(comm, part.pe, prepare).await?;
        Ok(Piece { ticket, landing })
    }

    async fn finish(self, comm: &Comm) -> Result<()> {
        finish(comm, &self.ticket).await?;
        let Some((buffer, offset, bytes)) = self.landing else { return Ok(()) };
        comm.with_buffers(|[target, ..]| target.slice(offset, bytes)?.copy_from(span_of(&buffer).slice(0, bytes)?))
    }
}

pub async fn transfer(comm: &Comm, direction: Direction, part: Part, shape: Shape) -> Result<()> {
    if shape.count == 1 && (1..SMALLEST_UNCOPIED).contains(&shape.block) {
        return Piece::start(comm, direction, part, shape, None).await?.finish(comm).await;
    }
    Box::pin(transfer_in_pieces(comm, direction, part, shape)).await
}

async fn transfer_in_pieces(comm: &Comm, direction: Direction, part: Part, shape: Shape) -> Result<()> {
    let heap = if shape.block >= SMALLEST_UNCOPIED { pinned(comm)? } else { None };
    let limit = {
        let mut queues = comm.queues();
        let fabric = queues.fabric()?;
        if heap.is_some() { UNCOPIED_PIECE_BYTES.min(fabric.max_transfer) } else { fabric.piece_bytes }
    };
    let limit = limit.min(shape.block.max(1));
    let (mut pieces, most) = (shape.pieces(limit), (BYTES_IN_FLIGHT / limit).clamp(2, 16));
    let mut in_flight = VecDeque::new();
    let move_all = async {
        loop {
            while in_flight.len() < most
                && let Some(piece) = pieces.next()
            {
                in_flight.push_back(Piece::start(comm, direction, part, piece, heap.as_ref()).await?);
            }
            let Some(piece) = in_flight.pop_front() else { return Ok(()) };
            piece.finish(comm).await?;
        }
    };
    let outcome = move_all.await;
    // After an error the part may be freed, so no piece may still be on its way there.
    for piece in in_flight {
        finish(comm, &piece.ticket).await?;
    }
    outcome
}

/// A card's atomics are not coherent with the CPU's, so all PEs, the owner too, must give the same answer.
pub fn takes_atomic(comm: &Comm, part: Part, atomic: Atomic) -> Result<bool> {
    Ok(part.is_registered() && comm.queues().fabric()?.has_atomics(atomic.dtype))
}

pub async fn atomic(comm: &Comm, part: Part, offset: usize, atomic: Atomic) -> Result<u64> {
    let apply = async |Atomic { dtype, op, operand, expected }| {
        let (op, element) = atomics::translate(op, dtype).expect("the provider has this operation");
        let work = |_: &mut Fabric| {
            Ok(Work::Atomic(window(part), offset as u64, phyllo_fabric::Atomic { op, element, operand, expected }))
        };
        finish(comm, &start(comm, part.pe, work).await?).await
    };
    if atomics::translate(atomic.op, atomic.dtype).is_some() {
        return apply(atomic).await;
    }
    let mut seen = apply(Atomic { op: Op::Load, ..atomic }).await?;
    loop {
        let mut word = [seen];
        atomic.apply(Span::of(&mut word), 0)?;
        if word[0] == seen {
            return Ok(seen);
        }
        let previous = apply(Atomic { op: Op::CompareExchange, operand: word[0], expected: seen, ..atomic }).await?;
        if previous == std::mem::replace(&mut seen, previous) {
            return Ok(previous);
        }
    }
}
