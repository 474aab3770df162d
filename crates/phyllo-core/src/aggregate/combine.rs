//! Combining at the sender. If a batch has more entries than distinct keys, it works on a private table with a slot for
//! each key. Each key is then contended for, and crosses the network, once.
//!
//! The container numbers the slots: an array by its indices, a hash table by the order in which it meets the keys.

use std::ops::Range;

use phyllo_kernels::budget::Budget;
use phyllo_kernels::combine::{self, Table};
use phyllo_kernels::element::{Element, Op};
use phyllo_kernels::span::Span;
use phyllo_kernels::update::{BLOCK, Update};
use phyllo_kernels::with_width;

use super::budget::blocks;
use crate::Result;

const MAX_TABLE_BYTES: u64 = 32 << 20;
/// About a core's own cache.
const CACHE_BYTES: u64 = 1 << 20;

/// A batch whose keys the container has numbered from 0.
pub trait Slotted {
    fn count(&self) -> usize;
    fn slots(&self) -> u64;
    /// Replaces the contents of `slots` with those of the entries. It refuses a bad key.
    fn find_slots(&self, entries: Range<usize>, slots: &mut Vec<u64>) -> Result<()>;
    /// Lends the operands and results of all the entries.
    fn with_update<R>(&self, user: impl FnOnce(Update<'_>) -> Result<R>) -> Result<R>;
}

fn is_dense(batch: &impl Slotted, width: usize) -> bool {
    batch.count() as u64 >= (2 * batch.slots()).max(BLOCK as u64) && batch.slots() * width as u64 <= MAX_TABLE_BYTES
}

/// An empty table for a batch whose entries all apply `op`. None if they cannot be combined, or it would not pay.
pub fn table_for(batch: &impl Slotted, op: Op) -> Result<Option<Table>> {
    batch.with_update(|Update { dtype, operands, results, .. }| {
        let Some(combiner) = combine::combiner(dtype, op).filter(|_| results.is_empty()) else { return Ok(None) };
        let (slots, width) = (batch.slots(), dtype.width());
        // Counters of a byte stay in the cache where sums would not, and pay from one entry for each slot.
        let counts_pay =
            width > 1 && slots * width as u64 > CACHE_BYTES && slots <= MAX_TABLE_BYTES.min(batch.count() as u64);
        if combiner.0 == Op::Add && !operands.varies() && counts_pay {
            let operand = with_width!(width, T => operands.get::<T>(0).to_word());
            return Ok(Some(Table::of_counts(dtype, slots as usize, operand)));
        }
        is_dense(batch, width).then(|| Table::of_operands(dtype, slots as usize, combiner)).transpose()
    })
}

/// Combines every entry's operand into `table`. It changes nothing else, so a bad key leaves the container as it was.
pub async fn combine(batch: &impl Slotted, table: &mut Table, budget: &impl Budget) -> Result<()> {
    each_block(batch, budget, |slots, update| table.add(slots, update.operands)).await
}

/// Whether a batch of loads should read a private copy of all the slots. A large copy of memory that is mapped anyway
/// would only crowd the original out of the cache that the PEs share.
pub fn gather_pays(batch: &impl Slotted, width: usize, all_mapped: impl FnOnce() -> bool) -> bool {
    is_dense(batch, width) && (batch.slots() * width as u64 <= CACHE_BYTES || !all_mapped())
}

/// Gives each entry the value of its slot in `copy`.
pub async fn gather(batch: &impl Slotted, copy: Span<'_>, budget: &impl Budget) -> Result<()> {
    each_block(batch, budget, |slots, update| combine::gather(update.dtype.width(), copy, slots, update.results)).await
}

async fn each_block(
    batch: &impl Slotted,
    budget: &impl Budget,
    mut work: impl FnMut(&[u64], Update<'_>) -> Result<()>,
) -> Result<()> {
    let mut slots = Vec::new();
    for entries in blocks(batch.count(), BLOCK) {
        // A slot of a private table costs about half as much as a shared element.
        budget.spend(entries.len() / 2).await;
        batch.find_slots(entries.clone(), &mut slots)?;
        batch.with_update(|update| work(&slots, update.skip(entries.start)))?;
    }
    Ok(())
}
