//! A batch of operations on elements given by their indices, as it lies in a task's buffers.

use std::ops::Range;

use phyllo_kernels::column::{Column, scatter};
use phyllo_kernels::element::Op;
use phyllo_kernels::indices::Indices;
use phyllo_kernels::span::{Bulk, ConstSpan, Span};
use phyllo_kernels::update::Update;

use super::array::Slice;
use super::kind::ArrayKind;
use crate::aggregate::{self, Slotted};
use crate::rma::request::{MAX_DATA, Request, corrupt, indexed_entry_bytes};
use crate::{DType, Result, bail};

/// Where a batch came from, which says what the task's four buffers hold. The first has the indices, and the last takes
/// the previous values unless it is empty.
#[derive(Clone, Copy)]
pub enum Calls {
    /// One call, which happens whole or not at all. The second buffer has its operands, and the third its expected
    /// values: none, one, or one for each index.
    One { op: Op, tolerance: f64 },
    /// Scalar calls that JavaScript has checked, to apply in order. The second buffer has an operand in each 8 bytes,
    /// and the third the operations. A compare-exchange has its expected value where its result will go. With `one_run`
    /// all the calls have the operation and operand of the first.
    Scalars { one_run: bool },
}

#[derive(Clone, Copy)]
pub struct Batch {
    pub calls: Calls,
    pub count: usize,
    pub index_type: DType,
}

pub struct Entries<'a> {
    slice: &'a Slice,
    batch: Batch,
    /// The buffers' lengths at the first step, by which a later change to one is noticed.
    lengths: [usize; 4],
    /// The operation, if all entries have the same.
    pub only_op: Option<Op>,
    compares: bool,
    entry_bytes: usize,
}

impl<'a> Entries<'a> {
    pub fn new(slice: &'a Slice, batch: Batch) -> Result<Self> {
        let (only_op, compares) = match batch.calls {
            Calls::One { op, .. } => (Some(op), op == Op::CompareExchange),
            Calls::Scalars { one_run } => slice
                .comm
                .with_buffers(|[_, _, ops, _]| survey(ops.slice(0, if one_run { 1 } else { batch.count })?))?,
        };
        let lengths = slice.comm.with_buffers(|buffers| buffers.map(Span::len));
        let entries = Entries { slice, batch, lengths, only_op, compares, entry_bytes: 0 };
        let entry_bytes = entries.with_update(|update| {
            let (count, width) = (batch.count, update.dtype.width());
            let indices = lengths[0] / batch.index_type.width() >= count;
            let results = update.results.is_empty() || update.results.len() / width >= count;
            if !(indices && results && update.operands.holds(count, width) && update.expected.holds(count, width)) {
                bail!(Tensor, "a buffer is too short for a batch of {count}");
            }
            // No part is longer than the whole array.
            Ok(indexed_entry_bytes(slice.array.layout.length() * width as u64, &update))
        })?;
        Ok(Entries { entry_bytes, ..entries })
    }

    fn with_buffers<R>(&self, user: impl FnOnce([Span<'_>; 4]) -> Result<R>) -> Result<R> {
        self.slice.comm.with_buffers(|buffers| {
            if buffers.map(Span::len) != self.lengths {
                bail!(Tensor, "a typed array was detached or resized while a batch was using it");
            }
            user(buffers)
        })
    }

    fn with_indices(&self, entries: &Range<usize>, user: impl FnOnce(ConstSpan<'_>) -> Result<()>) -> Result<()> {
        let width = self.batch.index_type.width();
        self.with_buffers(|[indices, ..]| user(*indices.slice(entries.start * width, entries.len() * width)?))
    }

    fn indices(&self, begin: u64) -> Indices {
        Indices { dtype: self.batch.index_type, begin, len: self.slice.len }
    }

    pub fn check_indices(&self, entries: Range<usize>) -> Result<()> {
        self.with_indices(&entries, |bytes| self.indices(0).check(bytes, entries.start))
    }

    /// Checks the entries' indices again, as JavaScript may have changed them, and adds `begin` to each.
    pub fn widen(&self, entries: Range<usize>, begin: u64, indices: &mut Vec<u64>) -> Result<()> {
        self.with_indices(&entries, |bytes| self.indices(begin).widen(bytes, entries.start, indices))
    }
}

/// The operation of some scalar calls if all have the same, and whether any is a compare-exchange.
fn survey(ops: Span<'_>) -> Result<(Option<Op>, bool)> {
    let (mut any, mut all, mut compares) = (0, u8::MAX, false);
    ops.elements::<u8>()?.read_blocks(|codes| {
        (any, all) = codes.iter().fold((any, all), |(any, all), code| (any | code, all & code));
        compares |= codes.contains(&(Op::CompareExchange as u8));
    });
    Ok(((any == all).then(|| Op::ALL.get(usize::from(any)).copied()).flatten(), compares))
}

/// An entry's slot is its index in the slice.
impl Slotted for Entries<'_> {
    fn count(&self) -> usize {
        self.batch.count
    }

    fn slots(&self) -> u64 {
        self.slice.len
    }

    fn find_slots(&self, entries: Range<usize>, slots: &mut Vec<u64>) -> Result<()> {
        self.widen(entries, 0, slots)
    }

    fn with_update<R>(&self, user: impl FnOnce(Update<'_>) -> Result<R>) -> Result<R> {
        self.with_buffers(|[_, second, third, results]| {
            let (dtype, atomic) = (self.slice.dtype(), self.slice.array.kind == ArrayKind::Atomic);
            let column = |span| match Span::len(span) {
                0 => Column::zeros(),
                bytes => Column::new(span, if bytes == dtype.width() { 0 } else { dtype.width() }),
            };
            let (operands, expected, tolerance) = match self.batch.calls {
                Calls::One { tolerance, .. } => (column(second), column(third), tolerance),
                Calls::Scalars { one_run } => {
                    let expected = if self.compares { column(results) } else { Column::zeros() };
                    (Column::new(second, if one_run { 0 } else { 8 }), expected, -1.0)
                }
            };
            let ops = self.only_op.map_or(Column::new(third, 1), Column::of_op);
            user(Update { dtype, atomic, tolerance, ops, operands, expected, results })
        })
    }
}

/// An entry's address is its offset in its part.
impl aggregate::Batch for Entries<'_> {
    type Address = u64;
    type Frame = Request;
    const FRAME_BYTES: usize = MAX_DATA;

    fn count(&self) -> usize {
        self.batch.count
    }

    fn owners(&self) -> usize {
        self.slice.parts().len()
    }

    fn route(&self, entries: Range<usize>, parts: &mut Vec<u32>, offsets: &mut Vec<u64>) -> Result<()> {
        parts.resize(entries.len(), 0);
        self.widen(entries, self.slice.begin, offsets)?;
        self.slice.array.layout.locate(offsets, parts);
        Ok(())
    }

    fn entry_bytes(&self, _: usize) -> usize {
        self.entry_bytes
    }

    fn encode(&self, part: usize, offsets: &[u64], positions: &[usize]) -> Result<Request> {
        self.with_update(|update| Ok(Request::indexed(self.slice.parts()[part], &update, offsets, positions)))
    }

    fn fetches(&self) -> bool {
        self.lengths[3] > 0
    }

    fn store_results(&self, positions: &[usize], reply: &[u8]) -> Result<()> {
        let width = self.slice.dtype().width();
        if reply.len() != positions.len() * width {
            return Err(corrupt());
        }
        self.with_buffers(|[.., results]| scatter(reply, width, positions, results))
    }
}
