//! Collective operations, in four layers. Each imports only those listed before it.
//!
//! - `check`: what the members must agree on, and the history that stall reports show.
//! - `p2p`: the point-to-point interface, and its implementation over the command queues and RMA.
//! - `algorithms`: free functions over that interface, and the one table that chooses among them.
//! - `team`: `Team`, which Rust and the binding call, and the `Backend` under it.
//!
//! A team runs one collective at a time, so messages between two members match by their order alone.

pub mod algorithms;
pub mod check;
pub mod p2p;
pub mod team;
#[cfg(test)]
mod tests;

pub use self::team::{Collectives, Team};
