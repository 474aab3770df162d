//! Remote memory access to the parts of a window: puts, gets, accumulates, atomics and locks, much as in MPI.
//!
//! An `Epoch` is the origin's side. It works on mapped memory in place, and otherwise uses the fabric's RDMA, or sends
//! a request to the target's `Service`. None of these needs the target's JavaScript.

mod calls;
mod describe;
mod epoch;
mod execute;
mod fabric;
mod lock_table;
pub mod request;
mod service;
mod transfer;

pub use self::calls::{atomic, transfer};
pub use self::describe::describe;
pub use self::epoch::{Epoch, HeldLocks, OnReply};
pub use self::service::Service;
pub use self::transfer::{Direction, Origin, Transfer};
