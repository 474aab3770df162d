//! Phyllo's engine: heap, transports, command queues, progress and kernels. No Node-API here.

pub mod affinity;
pub mod array;
pub mod collectives;
pub mod compression;
pub mod dtype;
pub mod element;
pub mod error;
pub mod heap;
pub mod host;
pub mod net;
pub mod pmix;
pub mod progress;
pub mod region;
pub mod registry;
pub mod runtime;
pub mod span;
pub mod transport;
pub mod window;

pub use dtype::DType;
pub use error::{Error, Kind, Result};

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded_cases() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
