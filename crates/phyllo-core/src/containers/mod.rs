//! Distributed data structures.

pub mod array;
