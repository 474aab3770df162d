//! The Node-API binding. It only converts; the work is in `phyllo-core`.

mod elements;
mod error;
mod fabric;
