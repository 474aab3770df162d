//! Aggregation: turning a batch of many small operations into few large frames. It knows no container.
//!
//! `by_owner` partitions a batch's entries, sends each owner its own in frames, and puts the replies back in the
//! batch's order. `combine` first merges the entries that have the same key, where that pays.

mod budget;
mod by_owner;
mod combine;
mod partitioner;

pub use self::budget::{YieldBudget, blocks};
pub use self::by_owner::{Batch, Sender, by_owner};
pub use self::combine::{Slotted, combine, gather, gather_pays, table_for};
