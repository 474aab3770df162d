//! Collective algorithms on containers. Each is one task, which every member of the container's team runs.

mod sample_sort;
mod scan;

pub use self::sample_sort::sort;
pub use self::scan::scan;
