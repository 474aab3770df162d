//! Distributed arrays. An `Array` is a `Storage`, a `Layout`, its `Locks`, and the `ProgramOrder` of this PE's
//! operations on it. Each operation is a function of a `Slice`, and reaches the parts through an `Access`.
//!
//! Elements are only ever updated by a CPU, never by a network card's atomics, so all updates exclude each other.

mod access;
#[allow(clippy::module_inception, reason = "this file only lists the parts, so that none of them imports it")]
mod array;
mod batch;
mod entries;
mod kind;
mod layout;
mod locks;
mod order;
mod range;
mod reduce;
mod storage;

pub use self::access::{Access, lock, unlock};
pub use self::array::{Array, Slice};
pub use self::batch::batch;
pub use self::entries::{Batch, Calls};
pub use self::kind::ArrayKind;
pub use self::layout::Layout;
pub use self::range::{start_transfer, transfer, transfer_lent};
pub use self::reduce::reduce;
