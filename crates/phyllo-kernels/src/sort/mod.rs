//! The local steps of a sample sort: classifying keys, partitioning elements into buckets, and sorting a bucket.

mod chunks;
mod classifier;
mod order;
mod partition;
mod radix;
mod sorter;

pub use self::classifier::{Classifier, sample};
pub use self::partition::{CheckMemory, Partition};
pub use self::sorter::Sorter;
