//! Transfers and atomics as the fabric's own operations: RDMA.

use phyllo_fabric::{Registration, RemoteKey};
use phyllo_kernels::element::{Atomic, Op};
use phyllo_kernels::span::Span;
use phyllo_kernels::strided::Shape;

use super::transfer::{Direction, Transfer};
use crate::Result;
use crate::comm::Comm;
use crate::memory::window::Part;
use crate::transport::ofi::{CompletionFlag, Fabric, Work, atomics, span_of};

/// One operation reaches one range of the target. If its blocks are smaller than this, requests are faster.
const MIN_STRIDED_BLOCK: usize = 8 << 10;
/// Below this, a copy through a bounce buffer costs less than finding and pinning the origin's block of the heap.
const MIN_ZERO_COPY: usize = 16 << 10;
/// Heartbeats share the connection, so no one operation may fill it for long.
const ZERO_COPY_PIECE_BYTES: usize = 2 << 20;

pub fn suits(Transfer { target, shape, word, .. }: &Transfer<'_>) -> bool {
    target.is_registered() && *word == 1 && (shape.is_contiguous(shape.target) || shape.block >= MIN_STRIDED_BLOCK)
}

/// Cuts a transfer into reads or writes.
pub struct Pieces<'a> {
    rest: Transfer<'a>,
    /// If the origin is heap memory that needs no bounce buffer: its registration, and its offset there.
    pinned: Option<(Registration, usize)>,
    max_bytes: usize,
}

/// A read or write in flight.
pub struct Piece<'a> {
    flag: CompletionFlag,
    /// For a read into a bounce buffer.
    to_unpack: Option<(Registration, Transfer<'a>)>,
}

impl<'a> Pieces<'a> {
    pub fn new(comm: &Comm, transfer: Transfer<'a>) -> Result<Self> {
        let long = transfer.shape.block.min(transfer.shape.len) >= MIN_ZERO_COPY;
        let block = long.then(|| transfer.origin.with(comm, |origin| comm.heap.block_holding(origin))).flatten();
        let mut queues = comm.queues();
        let fabric = queues.fabric()?;
        let pinned = block.as_ref().and_then(|(block, offset)| Some((fabric.pin(block)?, *offset)));
        let max_bytes =
            if pinned.is_some() { ZERO_COPY_PIECE_BYTES.min(fabric.max_transfer) } else { fabric.piece_bytes };
        Ok(Pieces { rest: transfer, pinned, max_bytes })
    }

    pub fn next(&mut self) -> Option<Shape> {
        let shape = &mut self.rest.shape;
        let spans_blocks =
            shape.is_contiguous(shape.target) && (self.pinned.is_none() || shape.is_contiguous(shape.origin));
        shape.split_off(if spans_blocks { self.max_bytes } else { self.max_bytes.min(shape.first_block_len()) })
    }

    /// Starts what `next` gave.
    pub async fn start(&self, comm: &Comm, shape: Shape) -> Result<Piece<'a>> {
        let (transfer, mut to_unpack) = (Transfer { shape, ..self.rest }, None);
        let prepare = |fabric: &mut Fabric| {
            let (memory, start) = match &self.pinned {
                Some((memory, offset)) => (memory.clone(), offset + shape.origin.offset),
                None => (fabric.buffer(shape.len)?, 0),
            };
            let (window, offset, range) =
                (window(transfer.target), shape.target.offset as u64, start..start + shape.len);
            if transfer.direction == Direction::Get {
                to_unpack = self.pinned.is_none().then(|| (memory.clone(), transfer));
                return Ok(Work::Read(window, offset, memory, range));
            }
            if self.pinned.is_none() {
                transfer.pack(comm, span_of(&memory))?;
            }
            Ok(Work::Write(window, offset, memory, range))
        };
        let flag = start(comm, transfer.target.pe, prepare).await?;
        Ok(Piece { flag, to_unpack })
    }
}

impl Piece<'_> {
    pub async fn finish(&self, comm: &Comm) -> Result<()> {
        completion(comm, &self.flag).await?;
        self.to_unpack.as_ref().map_or(Ok(()), |(buffer, transfer)| transfer.unpack(comm, *span_of(buffer)))
    }
}

fn window(part: Part) -> RemoteKey {
    RemoteKey { base: part.address, key: part.key }
}

/// Waits for room in the fabric's queue, and then starts what `prepare` gives.
async fn start(comm: &Comm, pe: u32, mut prepare: impl FnMut(&mut Fabric) -> Result<Work>) -> Result<CompletionFlag> {
    comm.until(|| comm.queues().start_on_fabric(pe, &mut prepare)).await
}

async fn completion(comm: &Comm, flag: &CompletionFlag) -> Result<u64> {
    comm.until(|| Ok(flag.get().copied())).await
}

/// A network card's atomics do not exclude the CPU's, so this is the same on all PEs, the target included.
pub fn takes_atomic(comm: &Comm, part: Part, atomic: Atomic) -> Result<bool> {
    Ok(part.is_registered() && comm.queues().fabric()?.has_atomics(atomic.dtype))
}

/// An operation that the provider lacks becomes a loop of compare-exchanges.
pub async fn atomic(comm: &Comm, part: Part, offset: usize, atomic: Atomic) -> Result<u64> {
    let apply = async |Atomic { dtype, op, operand, expected }| {
        let (op, element) = atomics::translate(op, dtype).expect("the provider has this operation");
        let work = |_: &mut Fabric| {
            Ok(Work::Atomic(window(part), offset as u64, phyllo_fabric::Atomic { op, element, operand, expected }))
        };
        completion(comm, &start(comm, part.pe, work).await?).await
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
