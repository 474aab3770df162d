//! A private table for adds of one operand. It counts them in a byte for each element, and so stays in a core's
//! cache for eight times the length that sums of 64 bits would.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::Slice;
use super::kernel::visit;
use super::scratch::Scratch;
use super::with_width;
use crate::Result;
use phyllo_kernels::element::Element;
use phyllo_kernels::span::Span;

pub struct Tally<'a> {
    slice: &'a Slice,
    operand: u64,
    counts: Scratch,
    /// By part and offset, what the counts have lost by wrapping.
    carried: RefCell<BTreeMap<(usize, u64), u64>>,
}

impl<'a> Tally<'a> {
    pub fn new(slice: &'a Slice, operand: u64) -> Result<Self> {
        Ok(Tally { slice, operand, counts: Scratch::new(slice.len as usize)?, carried: RefCell::default() })
    }

    /// The indices are relative to the slice.
    pub fn count(&self, indices: &[u64]) -> Result<()> {
        visit(self.counts.span().cells::<u8>()?, indices, |entry, count| {
            count.set(count.get().wrapping_add(1));
            if count.get() == 0 {
                self.carry(indices[entry]);
            }
        });
        Ok(())
    }

    #[cold]
    fn carry(&self, index: u64) {
        let (mut offset, mut part) = ([self.slice.begin + index], [0]);
        self.slice.array.layout.locate(&mut offset, &mut part);
        *self.carried.borrow_mut().entry((part[0] as usize, offset[0])).or_default() += 256;
    }

    /// Fills `sums` with the totals for a part's elements, from the offset `first` on.
    pub fn write_sums(&self, part: usize, first: u64, sums: Span<'_>) -> Result<()> {
        let Slice { array, begin, .. } = self.slice;
        let counts = self.counts.span().cells::<u8>()?;
        with_width!(array.dtype.width(), T => {
            let (sums, operand) = (sums.cells::<T>()?, T::from_word(self.operand));
            let times = |count: u64| operand.wrapping_mul(T::from_word(count));
            for (done, run) in array.layout.runs(part, first, sums.len()) {
                let counts = &counts[(run.index - begin) as usize..];
                for (step, sum) in sums[done..][..run.len as usize].iter().enumerate() {
                    sum.set(times(counts[step * run.stride as usize].get().into()));
                }
            }
            let end = first + sums.len() as u64;
            for (&(_, offset), &count) in self.carried.borrow().range((part, first)..(part, end)) {
                sums[(offset - first) as usize].update(|sum| sum.wrapping_add(times(count)));
            }
        });
        Ok(())
    }
}
