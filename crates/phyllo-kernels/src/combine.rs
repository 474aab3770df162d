//! Private tables in which the operands of many updates are combined into one for each slot.

use rustc_hash::FxHashMap;

use crate::column::Column;
use crate::element::{Element, Op};
use crate::prefetch::prefetch;
use crate::scratch::Scratch;
use crate::span::{Bulk, Span, Volatile};
use crate::strided::Shape;
use crate::update::{self, Update};
use crate::{DType, Result, with_dtype, with_width};

/// The prefetch distance, in entries.
const AHEAD: usize = 64;
/// A counter has 7 bits. This bit says that it has overflowed, so that the slot has an entry in `overflows`.
const OVERFLOWED: u8 = 0x80;

pub struct Table {
    dtype: DType,
    memory: Scratch,
    form: Form,
}

enum Form {
    /// Each slot holds an element, into which operands are combined by this operation.
    Operands(Op),
    /// Each slot holds a byte, which counts adds of the one operand. So the cache holds up to 8 times as many slots.
    Counts { operand: u64, overflows: FxHashMap<u64, u64> },
}

/// The operation that combines two operands of `op` into one, with its identity. None if the order of updates matters,
/// as it does for floats, which round.
pub fn combiner(dtype: DType, op: Op) -> Option<(Op, u64)> {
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
    /// Takes what `combiner` gives.
    pub fn of_operands(dtype: DType, slots: usize, (op, identity): (Op, u64)) -> Result<Table> {
        let memory = Scratch::zeroed(slots * dtype.width());
        if identity != 0 {
            with_width!(dtype.width(), T => memory.span().elements()?.set_all(T::from_word(identity)));
        }
        Ok(Table { dtype, memory, form: Form::Operands(op) })
    }

    /// For adds or subtractions that all have this operand.
    pub fn of_counts(dtype: DType, slots: usize, operand: u64) -> Table {
        Table { dtype, memory: Scratch::zeroed(slots), form: Form::Counts { operand, overflows: FxHashMap::default() } }
    }

    /// Combines at most `update::BLOCK` operands into their slots.
    pub fn add(&mut self, slots: &[u64], operands: Column<'_>) -> Result<()> {
        let memory = self.memory.span();
        match &mut self.form {
            Form::Operands(Op::Add) => with_width!(self.dtype.width(), T => {
                visit(memory.elements::<T>()?, slots, move |entry, sum| sum.set(sum.get().wrapping_add(operands.get(entry))));
            }),
            Form::Operands(op) => {
                let update = Update::uniform(self.dtype, *op, false, operands);
                update::apply(&update, slots.len(), |entry| (memory, slots[entry]))?;
            }
            Form::Counts { overflows, .. } => visit(memory.elements::<u8>()?, slots, |entry, counter| {
                let count = counter.get().wrapping_add(1);
                counter.set(if count & !OVERFLOWED == 0 { overflow(overflows, slots[entry]) } else { count });
            }),
        }
        Ok(())
    }

    /// Fills `packed` with the combined operands of the slots that are the origin side of `slots`.
    pub fn read(&self, slots: Shape, packed: &mut [u8]) -> Result<()> {
        let (width, slots) = (self.dtype.width(), slots.with_packed_target());
        let Form::Counts { operand, overflows } = &self.form else {
            return slots.in_bytes(width).copy(*self.memory.span(), Span::of(packed), 1);
        };
        let mut counters = vec![0u8; slots.len];
        slots.copy(*self.memory.span(), Span::of(&mut counters), 1)?;
        with_width!(width, T => {
            let times = |count: u64| T::from_word(*operand).wrapping_mul(T::from_word(count)).to_ne_bytes();
            let sums = packed.as_chunks_mut().0;
            sums.iter_mut().zip(&counters).for_each(|(sum, &count)| *sum = times(count.into()));
            if counters.iter().fold(0, |any, count| any | count) & OVERFLOWED != 0 {
                for (position, &count) in counters.iter().enumerate().filter(|(_, count)| *count & OVERFLOWED != 0) {
                    let slot = slots.after(position).origin.offset as u64;
                    sums[position] = times(u64::from(count & !OVERFLOWED) + overflows[&slot]);
                }
            }
        });
        Ok(())
    }
}

/// Notes that a slot's counter has wrapped, and returns its new value.
#[cold]
fn overflow(overflows: &mut FxHashMap<u64, u64>, slot: u64) -> u8 {
    *overflows.entry(slot).or_default() += u64::from(OVERFLOWED);
    OVERFLOWED
}

/// Copies the elements in some slots of a private table to the start of `results`.
pub fn gather(width: usize, table: Span<'_>, slots: &[u64], results: Span<'_>) -> Result<()> {
    with_width!(width, T => {
        let results = &results.slice(0, slots.len() * width)?.elements::<T>()?[..slots.len()];
        visit(table.elements::<T>()?, slots, move |entry, element| results[entry].set(element.get()));
    });
    Ok(())
}

#[inline(never)]
fn visit<T>(table: &[Volatile<T>], slots: &[u64], mut visitor: impl FnMut(usize, &Volatile<T>)) {
    let ask_for = |&slot: &u64| prefetch::<false>(table.as_ptr().wrapping_add(slot as usize));
    slots.iter().take(AHEAD).for_each(ask_for);
    for (entry, &slot) in slots.iter().enumerate() {
        if let Some(later) = slots.get(entry + AHEAD) {
            ask_for(later);
        }
        visitor(entry, &table[slot as usize]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::strided::Side;

    #[test]
    fn counts_add_up_past_any_number_of_overflows() {
        let counts = [0, 1, 127, 128, 129, 255, 256, 257, 1000];
        let mut table = Table::of_counts(DType::U32, 2 * counts.len(), 3);
        for (slot, &count) in (1..).step_by(2).zip(&counts) {
            table.add(&vec![slot; count], Column::zeros()).unwrap();
        }
        let (odd_slots, mut sums) = (Side { offset: 1, stride: 2 }, [0u32; 9]);
        table.read(Shape::blocks(1, counts.len(), odd_slots, odd_slots), bytemuck::cast_slice_mut(&mut sums)).unwrap();
        assert_eq!(sums, counts.map(|count| 3 * count as u32));
    }
}
