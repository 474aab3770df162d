//! A batch with several entries for each element works on a private table instead, so that each element is
//! contended for, and crosses the network, once: updates are combined in it, and loads read a copy.

use std::cell::Cell;

use super::access::Access;
use super::batch::Entries;
use super::column::Column;
use super::kernel::{self, AHEAD, BLOCK, Update};
use super::scratch::Scratch;
use super::transfer::{Local, transfer_with};
use super::{plain, with_width};
use crate::element::{Element, Op};
use crate::span::Span;
use crate::{DType, Result, with_dtype};

const MAX_BYTES: u64 = 32 << 20;
/// A larger copy of mapped parts would only crowd the original out of the cache that the PEs share.
const MAX_MAPPED_COPY_BYTES: u64 = 1 << 20;
/// A longer table leaves a core's own cache, where a byte for each element may still fit.
const MAX_UNTALLIED_BYTES: usize = 1 << 20;

pub struct Table {
    op: Op,
    scratch: Scratch,
}

/// The operation that combines the operands of `op`, and its identity. A float's result depends on the grouping.
fn combiner(dtype: DType, op: Op) -> Option<(Op, u64)> {
    match op {
        _ if dtype.is_float() => None,
        Op::Add | Op::Sub => Some((Op::Add, 0)),
        Op::Or | Op::Xor => Some((op, 0)),
        Op::And => Some((op, u64::MAX)),
        Op::Mul => Some((op, 1)),
        Op::Min => Some((op, with_dtype!(dtype, T => T::MAX.to_word()))),
        Op::Max => Some((op, with_dtype!(dtype, T => T::MIN.to_word()))),
        _ => None,
    }
}

impl Table {
    /// None if the batch is better off without one.
    pub fn new(entries: &Entries<'_>) -> Result<Option<Table>> {
        let slice = entries.slice;
        let bytes = slice.len * slice.dtype().width() as u64;
        let dense = entries.batch.count as u64 >= (2 * slice.len).max(BLOCK as u64) && bytes <= MAX_BYTES;
        let suits = |&op: &Op| match op {
            Op::Load => {
                bytes <= MAX_MAPPED_COPY_BYTES
                    || slice.array.parts().iter().any(|part| part.mapped(&slice.runtime).is_none())
            }
            op => !entries.fetches() && combiner(slice.dtype(), op).is_some(),
        };
        let op = entries.only_op().filter(|op| dense && suits(op));
        op.map(|op| Ok(Table { op, scratch: Scratch::new(bytes as usize)? })).transpose()
    }

    /// Does the whole batch. The array is held only while the table is copied.
    pub async fn run<'a>(&'a self, entries: &Entries<'a>, mut access: Access<'a>, indivisible: bool) -> Result<()> {
        let (dtype, memory) = (entries.slice.dtype(), self.scratch.span());
        let combiner = combiner(dtype, self.op);
        if let Some((op, identity)) = combiner {
            if identity != 0 {
                with_width!(dtype.width(), T => memory.cells()?.iter().for_each(|cell| cell.set(T::from_word(identity))));
            }
            let alike = entries.with_update(|update| Ok(update.operands.stride == 0))?;
            if op == Op::Add && alike && dtype.width() > 1 && memory.len() > MAX_UNTALLIED_BYTES {
                tally(entries, &mut access, memory).await?;
            } else {
                each_block(entries, &mut access, &|update, indices| combine(update, op, indices, memory)).await?;
            }
        }
        access.begin(indivisible).await?;
        transfer_with(entries.slice, &mut access, self.op, Local::Own(memory)).await?;
        access.finish().await?;
        if combiner.is_none() {
            each_block(entries, &mut access, &|update, indices| look_up(update, indices, memory)).await?;
        }
        Ok(())
    }
}

type Work<'a> = &'a dyn Fn(Update<'_>, &[u64]) -> Result<()>;

async fn each_block(entries: &Entries<'_>, access: &mut Access<'_>, work: Work<'_>) -> Result<()> {
    let mut indices = Vec::new();
    for (first, len) in entries.blocks(BLOCK) {
        access.spend(len / 2).await;
        entries.widen(first, 0, &mut indices)?;
        entries.with_update(|update| work(update.skip(first), &indices))?;
    }
    Ok(())
}

fn combine(update: Update<'_>, op: Op, indices: &[u64], memory: Span<'_>) -> Result<()> {
    let (operands, code) = (update.operands, [op as u8]);
    if op != Op::Add {
        let update = Update { atomic: false, ops: Column::of(&code, 0), ..update };
        return kernel::apply(&update, indices.len(), |entry| (memory, indices[entry]));
    }
    with_width!(update.dtype.width(), T => {
        visit(memory.cells::<T>()?, indices, move |entry, cell| cell.set(cell.get().wrapping_add(operands.get(entry))));
    });
    Ok(())
}

/// `combine` for adds of one operand. It counts them in bytes, and touches the table only to carry, and at the end.
async fn tally(entries: &Entries<'_>, access: &mut Access<'_>, memory: Span<'_>) -> Result<()> {
    let (len, width) = (entries.slice.len as usize, entries.slice.dtype().width());
    let scratch = Scratch::new(len)?;
    let counts = scratch.span();
    let operand = entries.with_update(|update| Ok(with_width!(width, T => update.operands.get::<T>(0).to_word())))?;
    let times = move |count: u64| operand.wrapping_mul(count);
    each_block(entries, access, &|_, indices| {
        with_width!(width, T => {
            let table = memory.cells::<T>()?;
            visit(counts.cells::<u8>()?, indices, |entry, count| {
                count.set(count.get().wrapping_add(1));
                if count.get() == 0 {
                    table[indices[entry] as usize].update(|sum| sum.wrapping_add(T::from_word(times(256))));
                }
            });
        });
        Ok(())
    })
    .await?;
    for first in (0..len).step_by(BLOCK) {
        access.spend(BLOCK / 8).await;
        with_width!(width, T => {
            for (sum, count) in memory.cells::<T>()?[first..].iter().zip(&counts.cells::<u8>()?[first..]).take(BLOCK) {
                sum.update(|sum| sum.wrapping_add(T::from_word(times(count.get().into()))));
            }
        });
    }
    Ok(())
}

fn look_up(update: Update<'_>, indices: &[u64], memory: Span<'_>) -> Result<()> {
    with_width!(update.dtype.width(), T => {
        let results = &update.results.cells::<T>()?[..indices.len()];
        visit(memory.cells::<T>()?, indices, move |entry, cell| results[entry].set(cell.get()));
    });
    Ok(())
}

#[inline(never)]
fn visit<T>(table: &[Cell<T>], indices: &[u64], visitor: impl Fn(usize, &Cell<T>)) {
    let prefetch = |&index: &u64| plain::prefetch::<false>(table.as_ptr().wrapping_add(index as usize));
    indices.iter().take(2 * AHEAD).for_each(prefetch);
    for (entry, &index) in indices.iter().enumerate() {
        if let Some(later) = indices.get(entry + 2 * AHEAD) {
            prefetch(later);
        }
        visitor(entry, &table[index as usize]);
    }
}
