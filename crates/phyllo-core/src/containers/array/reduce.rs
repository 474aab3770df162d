//! Sum, product, minimum and maximum, folded where the elements lie.

use std::cell::Cell;

use super::Slice;
use super::access::Access;
use super::frame::{self, Header, REDUCE};
use super::transfer::{BYTES_A_UNIT, Pieces};
use crate::{DType, Result, bail};
use phyllo_kernels::element::{Element, Op};
use phyllo_kernels::span::Span;
use phyllo_kernels::with_dtype;

/// An owner serves nobody else while it folds a piece.
const PIECE_BYTES: usize = 256 << 10;
/// Independent sums, so that an addition need not wait for the last.
const LANES: usize = 8;

/// Leaves a total in the first two registers: an i128, or the bits of an f64. An empty slice leaves none.
pub async fn reduce(slice: Slice, op: Op) -> Result<()> {
    let (dtype, array) = (slice.dtype(), &slice.array);
    // Each part has its own total, so that floats are added in an order that is the same for every caller.
    let totals = vec![Cell::new(None); array.parts().len()];
    let mut access = Access::new(&slice, false)?;
    access.begin(true).await?;
    let size = PIECE_BYTES / dtype.width();
    let mut pieces = Pieces::new(&slice, size);
    while let Some((part, offsets)) = pieces.next(&mut access).await? {
        let count = (offsets.end - offsets.start) as u32;
        access.spend(count as usize * dtype.width() / BYTES_A_UNIT).await;
        let frame = Header { first: offsets.start, count, op: op as u8, ..Header::new(array, part, REDUCE) }.frame(0);
        let total = &totals[part];
        let receiver = Box::new(move |answer: Vec<u8>| {
            let piece = i128::from_ne_bytes(answer.try_into().map_err(|_| frame::corrupt())?);
            total.set(Some(total.get().map_or(piece, |total| merge(dtype, op, total, piece))));
            Ok(())
        });
        // A local peer folds its own part too, unless asking would cost more than reading it.
        let within = slice.within(part);
        if array.parts()[part].pe == slice.comm.host.pe || within.end - within.start <= 4 * size as u64 {
            access.perform(part, frame, receiver).await?;
        } else {
            access.send(part, frame, receiver).await?;
        }
    }
    access.finish().await?;
    if let Some(total) = totals.iter().filter_map(Cell::get).reduce(|a, b| merge(dtype, op, a, b)) {
        slice.comm.registers()[0].set(total as u64);
        slice.comm.registers()[1].set((total >> 64) as u64);
    }
    Ok(())
}

fn merge(dtype: DType, op: Op, a: i128, b: i128) -> i128 {
    match op {
        _ if dtype.is_float() => f64::from_word(a as u64).combine(op, f64::from_word(b as u64)).to_word().into(),
        Op::Add => a.wrapping_add(b),
        Op::Min => a.min(b),
        Op::Max => a.max(b),
        _ => with_dtype!(dtype, T => T::from_word(a as u64).combine(op, T::from_word(b as u64)) as i128),
    }
}

/// The total of one piece. A sum of integers is exact, and floats add and multiply as f64s.
#[allow(clippy::unnecessary_cast, reason = "the casts serve all ten types")]
pub fn fold(dtype: DType, op: Op, memory: Span<'_>) -> Result<i128> {
    if memory.is_empty() || memory.len() > PIECE_BYTES {
        return Err(frame::corrupt());
    }
    Ok(with_dtype!(dtype, T => {
        let cells = memory.cells::<T>()?;
        let (values, first) = (cells.iter().map(Cell::get), cells[0].get());
        let (float, real) = (dtype.is_float(), |value: f64| i128::from(value.to_bits()));
        let total = |value: T| if float { real(value as f64) } else { value as i128 };
        match op {
            Op::Add if float => {
                let mut lanes = [0.0; LANES];
                for chunk in cells.chunks(LANES) {
                    lanes.iter_mut().zip(chunk).for_each(|(lane, cell)| *lane += cell.get() as f64);
                }
                real(lanes.iter().sum())
            }
            Op::Add if size_of::<T>() == 8 => values.map(|value| value as i128).sum(),
            Op::Add => values.map(|value| value as i64).sum::<i64>().into(),
            Op::Mul if float => real(values.map(|value| value as f64).product()),
            Op::Mul => total(values.skip(1).fold(first, |a, b| a.combine(Op::Mul, b))),
            Op::Min => total(values.fold(first, |a, b| a.combine(Op::Min, b))),
            Op::Max => total(values.fold(first, |a, b| a.combine(Op::Max, b))),
            _ => bail!(Tensor, "an array has no reduction by {op:?}"),
        }
    }))
}
