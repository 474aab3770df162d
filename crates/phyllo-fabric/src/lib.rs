//! Safe Rust over libfabric's reliable datagram endpoints. It knows nothing of PEs or JavaScript.
//!
//! The library is loaded on first use. Nothing of it is needed to build, and one binary serves 1.17 and 2.x.

mod atomic;
mod choice;
mod diagnosis;
mod endpoint;
mod environment;
mod error;
mod interfaces;
mod library;
mod memory;
mod objects;
mod operation;
mod options;
mod provider;
mod queue;
mod registry;
mod signals;
mod slots;
mod sys;

pub use atomic::{Atomic, AtomicOp, AtomicType};
pub use choice::{Survey, survey};
pub use endpoint::{Endpoint, Wait};
pub use error::{Error, ErrorKind, Result};
pub use memory::{Access, LocalBuffer, Memory, Pages, Registration, RemoteKey};
pub use operation::{Completion, Operation, Peer, SIGNAL, Target};
pub use options::Options;
pub use provider::ProviderInfo;
