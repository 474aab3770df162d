//! This PE's heap, the heaps of its local peers, and the windows that PEs share.

pub mod heap;
pub mod host;
pub mod window;
