//! Operations on a range of indices. Its elements in one part are consecutive there, whatever the layout.

use std::collections::VecDeque;

use phyllo_kernels::budget::{BYTES_PER_UNIT, Budget};
use phyllo_kernels::combine::Table;
use phyllo_kernels::element::Op;
use phyllo_kernels::strided::Shape;

use super::access::Access;
use super::array::Slice;
use super::kind::ArrayKind;
use crate::aggregate::Sender;
use crate::rma::request::{MAX_DATA, Request};
use crate::rma::{Direction, Origin, Transfer};
use crate::{Result, bail};

/// Long enough for RDMA to pay, and a whole number of requests where there is no RDMA.
const FABRIC_PIECE_BYTES: usize = 8 * MAX_DATA;

/// Cuts a slice into pieces that each lie in one part. It goes round the parts, which keeps all their owners busy and a
/// cyclic array's origin in the cache. Where each part's lock must be held throughout, it finishes one part first.
pub struct Pieces {
    /// In elements.
    piece_len: usize,
    request_len: usize,
    /// The parts that have elements left.
    left: VecDeque<(usize, Shape)>,
    locked: Option<usize>,
}

impl Pieces {
    /// `request_bytes` is the most that one request can reach.
    pub fn new(slice: &Slice, piece_bytes: usize, request_bytes: usize) -> Pieces {
        let [piece_len, request_len] = [piece_bytes, request_bytes].map(|bytes| bytes / slice.dtype().width());
        let shapes = (0..slice.parts().len()).map(|part| (part, slice.shape_in(part)));
        Pieces { piece_len, request_len, left: shapes.filter(|(_, shape)| shape.len > 0).collect(), locked: None }
    }

    /// A part, and a shape in elements.
    pub async fn next(&mut self, access: &mut Access<'_>) -> Result<Option<(usize, Shape)>> {
        let Some((part, mut rest)) = self.left.pop_front() else { return Ok(None) };
        if access.one_owner_at_a_time() && self.locked.replace(part) != Some(part) {
            access.turn_to(part, rest.len > self.request_len).await?;
        }
        let piece = rest.split_off(self.piece_len);
        match rest.len {
            0 => {}
            _ if access.one_owner_at_a_time() => self.left.push_front((part, rest)),
            _ => self.left.push_back((part, rest)),
        }
        Ok(piece.map(|piece| (part, piece)))
    }
}

/// A put or get of the task's first buffer, which has one element for each of the slice's.
pub async fn transfer_lent(slice: Slice, direction: Direction) -> Result<()> {
    let check = || match Origin::Lent.with(&slice.comm, |lent| lent.len() == slice.bytes()) {
        true => Ok(()),
        false => bail!(Tensor, "a typed array was detached or resized while a transfer was using it"),
    };
    check()?;
    transfer(&slice, direction, Origin::Lent).await.or_else(|error| check().and(Err(error)))
}

/// A put or get as an operation of its own.
pub async fn transfer(slice: &Slice, direction: Direction, origin: Origin<'_>) -> Result<()> {
    let mut access = Access::new(slice, direction == Direction::Put)?;
    access.begin(true).await?;
    let issued = start_transfer(slice, &mut access, direction, origin).await;
    access.finish(issued).await
}

/// Starts a put or get within an operation. No racing access sees an element of an `AtomicArray` torn.
pub async fn start_transfer<'a>(
    slice: &Slice,
    access: &mut Access<'a>,
    direction: Direction,
    origin: Origin<'a>,
) -> Result<()> {
    let width = slice.dtype().width();
    let word = if slice.raced && slice.array.kind == ArrayKind::Atomic { width } else { 1 };
    let piece_bytes = if slice.comm.host.uses_network && word == 1 { FABRIC_PIECE_BYTES } else { MAX_DATA };
    let mut pieces = Pieces::new(slice, piece_bytes, MAX_DATA);
    while let Some((part, shape)) = pieces.next(access).await? {
        let (target, shape) = (slice.parts()[part], shape.in_bytes(width));
        slice.budget.spend(shape.len / BYTES_PER_UNIT).await;
        access.transfer(Transfer { direction, origin, target, shape, word }).await?;
    }
    Ok(())
}

/// Applies `op` to every element of the slice, with its operand from `table`.
pub async fn accumulate(slice: &Slice, access: &mut Access<'_>, op: Op, table: &Table) -> Result<()> {
    // An element that the batch left out gets the identity. Even on an `UnsafeArray`, that must not undo another PE's
    // update.
    let atomic = matches!(slice.array.kind, ArrayKind::Atomic | ArrayKind::Unsafe);
    let (dtype, mut pieces) = (slice.dtype(), Pieces::new(slice, MAX_DATA, MAX_DATA));
    while let Some((part, shape)) = pieces.next(access).await? {
        slice.budget.spend(shape.len / 2).await;
        let bytes = shape.in_bytes(dtype.width());
        let mut request = Request::accumulate(slice.parts()[part], bytes.target.offset, bytes.len, dtype, op, atomic);
        table.read(shape, request.data_mut())?;
        access.send(part, request, Box::new(|_| Ok(()))).await?;
    }
    Ok(())
}
