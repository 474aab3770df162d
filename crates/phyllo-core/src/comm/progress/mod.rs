//! The progress engine, and the threads that drive it while JavaScript computes or sleeps.

mod activity;
mod affinity;
mod departure;
mod engine;
mod lease;
mod thread;
mod threads;
mod watch;

pub use self::engine::{Engine, MainThread};
pub use self::threads::Threads;
pub use self::watch::refresh;
