//! Every algorithm for 1 to 64 ranks, in one process, against a serial model.

mod in_memory;
mod model;
