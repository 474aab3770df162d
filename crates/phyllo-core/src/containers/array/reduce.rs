//! The sum, product, minimum or maximum of a slice. Each piece is folded where it lies, and only totals travel.

use std::cell::Cell;

use phyllo_kernels::budget::{BYTES_PER_UNIT, Budget};
use phyllo_kernels::element::Op;
use phyllo_kernels::fold::{MAX_BYTES, Total, merge};

use super::access::Access;
use super::array::Slice;
use super::range::Pieces;
use crate::Result;
use crate::rma::request::{Request, corrupt};

/// Up to this many bytes of a local peer's, reading them costs less than asking the peer to fold them.
const MAX_FOLDED_HERE: usize = 1 << 20;

/// None for an empty slice.
pub async fn reduce(slice: Slice, op: Op) -> Result<Option<Total>> {
    let dtype = slice.dtype();
    // Each part has its own total, so that floats are added in an order that is the same for every caller.
    let totals = vec![Cell::new(None); slice.parts().len()];
    let mut access = Access::new(&slice, false)?;
    access.begin(true).await?;
    let mut pieces = Pieces::new(&slice, MAX_BYTES, MAX_BYTES);
    while let Some((part, shape)) = pieces.next(&mut access).await? {
        let (target, bytes, total) = (slice.parts()[part], shape.in_bytes(dtype.width()), &totals[part]);
        slice.budget.spend(bytes.len / BYTES_PER_UNIT).await;
        let request = Request::fold(target, bytes.target.offset, bytes.len, dtype, op);
        let on_reply = Box::new(move |reply: Vec<u8>| {
            let piece = Total::from_ne_bytes(reply.try_into().map_err(|_| corrupt())?);
            total.set(Some(total.get().map_or(piece, |total| merge(dtype, op, total, piece))));
            Ok(())
        });
        if part == slice.array.storage.own || slice.shape_in(part).len * dtype.width() <= MAX_FOLDED_HERE {
            access.epoch.perform(target, request, on_reply).await?;
        } else {
            access.epoch.send(target, request, on_reply).await?;
        }
    }
    access.finish(Ok(())).await?;
    Ok(totals.iter().filter_map(Cell::get).reduce(|a, b| merge(dtype, op, a, b)))
}
