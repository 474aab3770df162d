//! Collective algorithms, as free functions over `P2p`. `select` is the one table that chooses among them.
//!
//! Costs are for each member of a team of P, with L = ⌈log₂ P⌉ and data of n bytes.

mod eager;
mod hierarchical;
mod host_group;
mod hypercube;
mod linear;
mod operation;
mod pairwise;
mod parts;
mod rabenseifner;
mod recursive_doubling;
mod segments;
mod select;
mod shared_memory;
pub mod shm_barrier;
mod tree;
mod tree_order;

pub use self::operation::{Array, Operation, Outcome, Parts, Pattern};
pub use self::select::{Hierarchy, Limits, Selector, inbox_bytes};
