//! One PE's share of a prefix reduction. It takes a range of indices, so every layout is alike to it.

use std::cell::Cell;

use super::Slice;
use super::scratch::Scratch;
use super::transfer::{Local, whole};
use crate::{DType, Result};
use phyllo_kernels::element::{Element, Op};
use phyllo_kernels::span::Span;
use phyllo_kernels::with_dtype;

const PIECE: u64 = 1 << 17;

#[derive(Clone, Copy)]
pub struct Scan {
    pub op: Op,
    /// Without this it only finds the total.
    pub writes: bool,
    /// For a running mean, how many elements come before the slice.
    pub mean_after: Option<u64>,
}

/// Goes on from the totals of the earlier ranges, in the task's first buffer. Leaves the last value in the
/// first register.
pub async fn scan(slice: Slice, Scan { op, writes, mean_after }: Scan) -> Result<()> {
    let (dtype, width) = (slice.dtype(), slice.dtype().width());
    let mut carry = slice.comm.with_buffers(|[earlier, ..]| accumulate(dtype, op, earlier, None))?;
    let scratch = Scratch::new(slice.len.min(PIECE) as usize * width)?;
    for piece in slice.pieces(PIECE) {
        let memory = scratch.span().slice(0, piece.len as usize * width)?;
        whole(&piece, Op::Load, Local::Unraced(memory)).await?;
        carry = accumulate(dtype, op, memory, carry)?;
        if let Some(before) = mean_after {
            average(dtype, memory, before + piece.begin - slice.begin)?;
        }
        if writes {
            whole(&piece, Op::Store, Local::Unraced(memory)).await?;
        }
        slice.comm.yield_now().await;
    }
    slice.comm.registers()[0].set(carry.unwrap_or(0));
    Ok(())
}

/// Scans in place, and returns the last value.
fn accumulate(dtype: DType, op: Op, memory: Span<'_>, carry: Option<u64>) -> Result<Option<u64>> {
    #[inline(always)]
    fn run<T: Element>(cells: &[Cell<T>], op: Op, mut total: T) -> T {
        for cell in cells {
            total = total.combine(op, cell.get());
            cell.set(total);
        }
        total
    }
    Ok(with_dtype!(dtype, T => {
        let mut cells = memory.cells::<T>()?;
        let start = carry.map(T::from_word).or_else(|| cells.split_off_first().map(Cell::get));
        start.map(|start| if op == Op::Add { run(cells, Op::Add, start) } else { run(cells, op, start) }.to_word())
    }))
}

fn average(dtype: DType, sums: Span<'_>, before: u64) -> Result<()> {
    let counts = (before + 1..).map(|count| count as f64);
    match dtype {
        DType::F32 => {
            sums.cells()?.iter().zip(counts).for_each(|(c, n)| c.update(|sum: f32| (f64::from(sum) / n) as f32))
        }
        DType::F64 => sums.cells()?.iter().zip(counts).for_each(|(cell, count)| cell.update(|sum: f64| sum / count)),
        _ => crate::bail!(Tensor, "{} has no mean", dtype.name()),
    }
    Ok(())
}
