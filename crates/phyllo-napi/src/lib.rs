//! The Node-API binding. It only converts; the work is in `phyllo-core`.

pub mod array;
pub mod collectives;
pub mod comm;
pub mod compression;
pub mod elements;
pub mod error;
pub mod exchange;
pub mod fabric;
pub mod memory;
pub mod pmix;
pub mod process;
pub mod region;
pub mod typescript;
pub mod view;
pub mod world;
