//! Sorting a bucket of any length. One that is too long for the cache is first partitioned by its top digit.

use super::classifier::{Classifier, TopDigit};
use super::order::Order;
use super::partition::{CheckMemory, Partition};
use super::radix::{MAX_KEYS, Radix, as_keys, extremes};
use crate::budget::{BYTES_PER_UNIT, Budget};
use crate::element::Element;
use crate::multiversion::multiversion;
use crate::span::{Bulk, Span, Volatile};
use crate::{DType, Result, with_width};

/// A long bucket is split into runs of about this many keys, but into no more than `MAX_RUNS`.
const RUN_KEYS: usize = 8 << 10;
const MAX_RUNS: usize = 2048;
/// The bytes that are scanned or copied between two chances to yield.
const PIECE_BYTES: usize = 256 << 10;

pub struct Sorter {
    dtype: DType,
    radix: Radix,
    /// A private copy of the run that is being sorted, which no other process can change halfway.
    keys: Vec<u64>,
}

impl Sorter {
    pub fn new(dtype: DType) -> Self {
        Sorter { dtype, radix: Radix::default(), keys: Vec::new() }
    }

    pub async fn sort(
        &mut self,
        elements: Span<'_>,
        budget: &impl Budget,
        check_memory: CheckMemory<'_>,
    ) -> Result<()> {
        let (width, mut runs) = (self.dtype.width(), vec![elements]);
        while let Some(run) = runs.pop() {
            if run.len() / width <= MAX_KEYS {
                budget.spend(run.len() / width).await;
                with_width!(width, T => self.sort_in_cache::<T>(run.elements()?));
            } else {
                runs.extend(self.split(run, budget, check_memory).await?.into_iter().rev());
            }
        }
        Ok(())
    }

    fn sort_in_cache<T: Element + Ord>(&mut self, elements: &[Volatile<T>]) {
        let (order, keys) = (Order::new(self.dtype), as_keys::<T>(&mut self.keys, elements.len()));
        elements.copy_to(keys);
        if !order.is_identity() {
            let keys = &mut *keys;
            multiversion!(keys.iter_mut().for_each(|key| *key = order.key(*key)));
        }
        // Runs are sorted in ascending order, so the next one mostly follows this one in memory.
        self.radix.sort(keys, elements.as_ptr_range().end.cast());
        if !order.is_identity() {
            let keys = &mut *keys;
            multiversion!(keys.iter_mut().for_each(|key| *key = order.value(*key)));
        }
        elements.copy_from(keys);
    }

    /// Orders a run by its top digit, and returns the shorter runs that are left to sort.
    async fn split<'r>(
        &self,
        run: Span<'r>,
        budget: &impl Budget,
        check_memory: CheckMemory<'_>,
    ) -> Result<Vec<Span<'r>>> {
        let (width, order) = (self.dtype.width(), Order::new(self.dtype));
        let pieces =
            (0..run.len()).step_by(PIECE_BYTES).map(|start| run.slice(start, PIECE_BYTES.min(run.len() - start)));
        let [mut least, mut most] = [u64::MAX, 0];
        for piece in pieces.clone() {
            budget.spend(PIECE_BYTES / BYTES_PER_UNIT).await;
            [least, most] = with_width!(width, T => {
                let (elements, mut ends) = (piece?.elements::<T>()?, [least, most].map(T::from_word));
                elements.read_blocks(|block| ends = extremes(ends, block.iter().map(|&value| order.key(value))));
                ends.map(T::to_word)
            });
        }
        if least == most {
            return Ok(Vec::new());
        }
        let digit = Classifier::Digit(TopDigit::spanning(least, most, (run.len() / width / RUN_KEYS).min(MAX_RUNS)));
        let mut partition = Partition::new(self.dtype, run, &digit, budget, check_memory, None).await?;
        for piece in pieces {
            budget.spend(PIECE_BYTES / BYTES_PER_UNIT).await;
            partition.take(piece?)?;
        }
        let mut end = 0;
        let runs = partition.lengths.iter().map(|&length| length as usize * width).map(|bytes| {
            end += bytes;
            run.slice(end - bytes, bytes)
        });
        runs.collect()
    }
}

#[cfg(test)]
mod tests {
    use std::task::{Context, Poll, Waker};

    use super::*;

    struct NeverYields;

    impl Budget for NeverYields {
        async fn spend(&self, _: usize) {}
    }

    #[test]
    fn a_bucket_too_long_for_the_cache_is_split_and_sorted() {
        let mut values: Vec<i32> =
            (0..MAX_KEYS as i32 + 999).map(|index| index.wrapping_mul(0x61c8_8647) >> (index % 9)).collect();
        let (mut expected, mut sorter) = (values.clone(), Sorter::new(DType::I32));
        let sort = sorter.sort(Span::of(&mut values), &NeverYields, &|_| Ok(()));
        assert_eq!(Box::pin(sort).as_mut().poll(&mut Context::from_waker(Waker::noop())), Poll::Ready(Ok(())));
        expected.sort_unstable();
        assert!(values == expected);
    }
}
