//! A batch with an entry or more for each element works on a private table instead, so that each element is
//! contended for, and crosses the network, once: updates are combined in it, and loads read a copy.

use super::access::Access;
use super::batch::Entries;
use super::column::Column;
use super::kernel::{self, BLOCK, Update, visit};
use super::scratch::Scratch;
use super::tally::Tally;
use super::transfer::{Local, transfer_with};
use super::with_width;
use crate::{DType, Result};
use phyllo_kernels::element::{Element, Op};
use phyllo_kernels::span::Span;
use phyllo_kernels::with_dtype;

const MAX_BYTES: u64 = 32 << 20;
/// A larger copy of mapped parts would only crowd the original out of the cache that the PEs share.
const MAX_MAPPED_COPY_BYTES: u64 = 1 << 20;
/// A longer table leaves a core's own cache, where a byte for each element may still fit.
const MAX_UNTALLIED_BYTES: u64 = 1 << 20;

pub struct Table<'a> {
    op: Op,
    form: Form<'a>,
}

enum Form<'a> {
    Copy(Scratch),
    /// With the operation that combines operands.
    Combined(Scratch, Op),
    Tallied(Tally<'a>),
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

impl<'a> Table<'a> {
    /// None if the batch is better off without one.
    pub fn new(entries: &Entries<'a>) -> Result<Option<Self>> {
        let Some(op) = entries.only_op() else { return Ok(None) };
        Ok(Form::choose(entries, op)?.map(|form| Table { op, form }))
    }

    /// Whether it reads, and so checks, every index before it changes anything.
    pub fn checks_first(&self) -> bool {
        !matches!(self.form, Form::Copy(_))
    }

    /// Does the whole batch. The array is held only while the table is copied.
    pub async fn run(&'a self, entries: &Entries<'a>, mut access: Access<'a>, indivisible: bool) -> Result<()> {
        let local = match &self.form {
            Form::Copy(copy) => Local::Own(copy.span()),
            Form::Combined(operands, op) => {
                let memory = operands.span();
                each_block(entries, &mut access, &|update, indices| combine(update, *op, indices, memory)).await?;
                Local::Own(memory)
            }
            Form::Tallied(tally) => {
                each_block(entries, &mut access, &|_, indices| tally.count(indices)).await?;
                Local::Tallied(tally)
            }
        };
        access.begin(indivisible).await?;
        transfer_with(entries.slice, &mut access, self.op, local).await?;
        access.finish().await?;
        if let Form::Copy(copy) = &self.form {
            each_block(entries, &mut access, &|update, indices| look_up(update, indices, copy.span())).await?;
        }
        Ok(())
    }
}

impl<'a> Form<'a> {
    fn choose(entries: &Entries<'a>, op: Op) -> Result<Option<Self>> {
        let (slice, count) = (entries.slice, entries.batch.count as u64);
        let (dtype, width) = (slice.dtype(), slice.dtype().width());
        let bytes = slice.len * width as u64;
        let dense = count >= (2 * slice.len).max(BLOCK as u64) && bytes <= MAX_BYTES;
        if op == Op::Load {
            let remote = || slice.array.parts().iter().any(|part| part.mapped(&slice.comm).is_none());
            let gains = dense && (bytes <= MAX_MAPPED_COPY_BYTES || remote());
            return gains.then(|| Scratch::new(bytes as usize).map(Form::Copy)).transpose();
        }
        let Some((op, identity)) = combiner(dtype, op).filter(|_| !entries.fetches()) else { return Ok(None) };
        if op == Op::Add && width > 1 && bytes > MAX_UNTALLIED_BYTES && slice.len <= count.min(MAX_BYTES) {
            let only_operand = entries.with_update(|Update { operands, .. }| {
                Ok((operands.stride == 0).then(|| with_width!(width, T => operands.get::<T>(0).to_word())))
            })?;
            if let Some(operand) = only_operand {
                return Ok(Some(Form::Tallied(Tally::new(slice, operand)?)));
            }
        }
        if !dense {
            return Ok(None);
        }
        let operands = Scratch::new(bytes as usize)?;
        if identity != 0 {
            with_width!(width, T => operands.span().cells()?.iter().for_each(|cell| cell.set(T::from_word(identity))));
        }
        Ok(Some(Form::Combined(operands, op)))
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

fn look_up(update: Update<'_>, indices: &[u64], memory: Span<'_>) -> Result<()> {
    with_width!(update.dtype.width(), T => {
        let results = &update.results.cells::<T>()?[..indices.len()];
        visit(memory.cells::<T>()?, indices, move |entry, cell| results[entry].set(cell.get()));
    });
    Ok(())
}
