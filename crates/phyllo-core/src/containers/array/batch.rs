//! Operations on elements given by their indices.

use super::access::{Access, BUDGET};
use super::column::Column;
use super::indices::Indices;
use super::kernel::{self, BLOCK, Update};
use super::layout::Loop;
use super::table::Table;
use super::{Policy, Slice, route, with_width};
use crate::{DType, Result, bail};
use phyllo_kernels::element::Op;
use phyllo_kernels::span::Span;

/// Checking an index costs this much less than following it.
const CHECKS_A_UNIT: usize = 16;

/// Where a batch came from, which says what the task's buffers hold. The first has the indices, and the
/// last takes the previous values unless it is empty.
#[derive(Clone, Copy)]
pub enum Calls {
    /// One call, which happens whole or not at all. The second buffer has its operands and the third its
    /// expected values: none, one, or one for each index.
    One { op: Op, tolerance: f64 },
    /// Scalar calls that JavaScript has checked, to apply in order. The second buffer has an operand in each
    /// 8 bytes, and the third the operations. A compare-exchange has its expected value where its result goes.
    /// If they are `alike`, only the first has its operation and operand written down.
    Staged { alike: bool },
}

#[derive(Clone, Copy)]
pub struct Batch {
    pub calls: Calls,
    pub count: usize,
    pub index_type: DType,
}

/// A batch in a task's buffers, which are lent anew at each step.
pub struct Entries<'a> {
    pub slice: &'a Slice,
    pub batch: Batch,
    lengths: [usize; 4],
    /// The code of the operation, if all entries have the same.
    only: Option<[u8; 1]>,
    compares: bool,
}

impl<'a> Entries<'a> {
    fn new(slice: &'a Slice, batch: Batch) -> Result<Self> {
        let (only, compares) = match batch.calls {
            Calls::One { op, .. } => (Some(op as u8), op == Op::CompareExchange),
            Calls::Staged { alike } => slice.comm.with_buffers(|[_, _, ops, _]| {
                ops.slice(0, if alike { 1 } else { batch.count }).map(|ops| {
                    ops.with_bytes(|ops| {
                        let (any, all) = ops.iter().fold((0, u8::MAX), |(any, all), op| (any | op, all & op));
                        ((any == all).then_some(any), ops.contains(&(Op::CompareExchange as u8)))
                    })
                })
            })?,
        };
        let lengths = slice.comm.with_buffers(|buffers| buffers.map(Span::len));
        let entries = Entries { slice, batch, lengths, only: only.map(|code| [code]), compares };
        entries.with_update(|update| {
            let (count, width) = (batch.count, update.dtype.width());
            let indices = lengths[0] / batch.index_type.width() >= count;
            let results = update.results.is_empty() || update.results.len() / width >= count;
            if !(indices && results && update.operands.holds(count, width) && update.expected.holds(count, width)) {
                bail!(Tensor, "a buffer is too short for a batch of {count}");
            }
            Ok(())
        })?;
        Ok(entries)
    }

    pub fn fetches(&self) -> bool {
        self.lengths[3] > 0
    }

    pub fn only_op(&self) -> Option<Op> {
        Op::ALL.get(usize::from(self.only?[0])).copied()
    }

    fn with_buffers<R>(&self, user: impl FnOnce([Span<'_>; 4]) -> Result<R>) -> Result<R> {
        self.slice.comm.with_buffers(|buffers| {
            if buffers.map(Span::len) != self.lengths {
                bail!(Tensor, "a typed array was detached or resized while a batch was using it");
            }
            user(buffers)
        })
    }

    pub fn with_update<R>(&self, user: impl FnOnce(Update<'_>) -> Result<R>) -> Result<R> {
        self.with_buffers(|[_, second, third, results]| {
            let (dtype, atomic) = (self.slice.dtype(), self.slice.array.policy == Policy::Atomic);
            let width = dtype.width();
            let each = |span| match Span::len(span) {
                0 => Column::ZEROS,
                bytes => Column::new(span, if bytes == width { 0 } else { width }),
            };
            let (operands, expected, tolerance) = match self.batch.calls {
                Calls::One { tolerance, .. } => (each(second), each(third), tolerance),
                Calls::Staged { alike } => {
                    let expected = if self.compares { each(results) } else { Column::ZEROS };
                    (Column::new(second, if alike { 0 } else { 8 }), expected, -1.0)
                }
            };
            let ops = self.only.as_ref().map_or(Column::new(third, 1), |code| Column::of(code, 0));
            user(Update { dtype, atomic, tolerance, ops, operands, expected, results })
        })
    }

    fn with_indices(&self, first: usize, limit: usize, user: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
        let (width, count) = (self.batch.index_type.width(), limit.min(self.batch.count - first));
        self.with_buffers(|[indices, ..]| indices.slice(first * width, count * width)?.with_bytes(user))
    }

    fn indices(&self, begin: u64) -> Indices {
        Indices { dtype: self.batch.index_type, begin, len: self.slice.len }
    }

    /// The indices of the block of entries that starts at `first`, with `begin` added.
    pub fn widen(&self, first: usize, begin: u64, indices: &mut Vec<u64>) -> Result<()> {
        self.with_indices(first, BLOCK, |bytes| self.indices(begin).widen(bytes, first, indices))
    }

    /// The offsets and parts of the block of entries that starts at `first`.
    pub fn locate(&self, first: usize, offsets: &mut Vec<u64>, parts: &mut Vec<u32>) -> Result<()> {
        self.widen(first, self.slice.begin, offsets)?;
        parts.resize(offsets.len(), 0);
        self.slice.array.layout.locate(offsets, parts);
        Ok(())
    }

    /// The first entry and the length of each block.
    pub fn blocks(&self, size: usize) -> impl Iterator<Item = (usize, usize)> + use<> {
        let count = self.batch.count;
        (0..count).step_by(size).map(move |first| (first, size.min(count - first)))
    }
}

pub async fn batch(slice: Slice, batch: Batch) -> Result<()> {
    let entries = Entries::new(&slice, batch)?;
    let table = Table::new(&entries)?;
    let mut access = Access::new(&slice, entries.only_op() != Some(Op::Load))?;
    let indivisible = matches!(batch.calls, Calls::One { .. });
    if indivisible && !table.as_ref().is_some_and(Table::checks_first) {
        check(&entries, &mut access).await?;
    }
    if let Some(table) = &table {
        return table.run(&entries, access, indivisible).await;
    }
    access.begin(indivisible).await?;
    match (0..slice.array.parts().len()).map(|part| access.in_place(part)).collect::<Option<Vec<_>>>() {
        Some(memories) => in_place(&entries, &mut access, &memories).await?,
        None => route::by_owner(&entries, &mut access).await?,
    }
    access.finish().await
}

async fn check(entries: &Entries<'_>, access: &mut Access<'_>) -> Result<()> {
    let divides = matches!(entries.only_op(), Some(Op::Div | Op::Rem)) && !entries.slice.dtype().is_float();
    for (first, len) in entries.blocks(BUDGET) {
        access.spend(len / CHECKS_A_UNIT).await;
        entries.with_indices(first, len, |bytes| entries.indices(0).check(bytes, first))?;
        if divides {
            let zero = entries.with_update(|Update { dtype, operands, .. }| {
                Ok(with_width!(dtype.width(), T => (first..first + len).find(|&entry| operands.get::<T>(entry) == 0)))
            })?;
            if let Some(position) = zero {
                bail!(Tensor, "integer division by zero, at position {position} of the batch");
            }
        }
    }
    Ok(())
}

async fn in_place(entries: &Entries<'_>, access: &mut Access<'_>, memories: &[Span<'_>]) -> Result<()> {
    let Slice { comm, array, begin, .. } = entries.slice;
    let (own, mut indices) = (array.own_part(comm)?.0 as u64, Vec::new());
    for (first, len) in entries.blocks(BLOCK) {
        access.spend(len).await;
        entries.widen(first, *begin, &mut indices)?;
        let foreign = entries.with_update(|update| {
            array.layout.with_rule(InPlace { update: &update.skip(first), indices: &indices, memories, own })
        })?;
        array.moved.update(|moved| moved + foreign * array.dtype.width() as u64);
    }
    Ok(())
}

/// Applies a block, and counts its elements that are not in this PE's part.
struct InPlace<'a> {
    update: &'a Update<'a>,
    indices: &'a [u64],
    memories: &'a [Span<'a>],
    own: u64,
}

impl Loop for InPlace<'_> {
    type Output = Result<u64>;

    #[inline(never)]
    fn run(self, place: impl Fn(u64) -> (u64, u64)) -> Result<u64> {
        let (InPlace { update, indices, memories, own }, mut foreign) = (self, 0);
        kernel::apply(update, indices.len(), |entry| {
            let (part, offset) = place(indices[entry]);
            foreign += u64::from(part != own);
            (memories[part as usize], offset)
        })?;
        Ok(foreign)
    }
}
