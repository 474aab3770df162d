//! Phyllo's engine: heap, transports, command queues, progress and kernels. No Node-API here.

pub mod dtype;
pub mod error;

pub use dtype::DType;
pub use error::{Error, Kind, Result};
