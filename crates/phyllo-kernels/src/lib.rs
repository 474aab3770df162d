//! Loops over local memory: element types, spans, reductions, sorting and compression. It knows nothing of PEs.

pub mod budget;
pub mod column;
pub mod combine;
pub mod compression;
pub mod dtype;
pub mod element;
pub mod error;
pub mod fold;
pub mod indices;
mod multiversion;
mod prefetch;
pub mod prefix;
pub mod reduce;
pub mod scratch;
pub mod sort;
pub mod span;
pub mod strided;
pub mod typescript;
pub mod update;

pub use dtype::DType;
pub use error::{Error, Kind, Result};

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded_cases() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
