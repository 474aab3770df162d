//! How a long loop shares its thread with other work.

/// The work between two yields, which takes under a millisecond. One access to a random element counts as 1.
pub const QUANTUM: usize = 1 << 16;
/// Reading or copying this many consecutive bytes counts as 1.
pub const BYTES_PER_UNIT: usize = 32;

/// A yield budget, which the caller of a long loop supplies.
pub trait Budget {
    /// Counts work that is about to be done. It yields first if a quantum has been used up.
    fn spend(&self, work: usize) -> impl Future<Output = ()>;
}
