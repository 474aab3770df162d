//! Phyllo's runtime, from the heap up to the distributed containers. docs/architecture.md shows the layers.

pub mod aggregate;
pub mod algorithms;
pub mod collectives;
pub mod comm;
pub mod containers;
pub mod memory;
pub mod pmix;
pub mod ports;
pub mod process;
pub mod registry;
pub mod rma;
pub mod transport;
pub mod world;

pub use phyllo_kernels::{DType, Error, Kind, Result, bail};

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded_cases() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
