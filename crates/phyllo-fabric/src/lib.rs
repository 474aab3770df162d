//! Safe Rust over libfabric's reliable datagram endpoints. It knows nothing of PEs or JavaScript.
//!
//! The library is loaded on first use. Nothing of it is needed to build, and one binary serves 1.17 and 2.x.

mod atomic;
mod choice;
mod endpoint;
mod error;
mod handlers;
mod info;
mod interfaces;
mod library;
mod memory;
mod objects;
mod queue;
mod refusal;
mod registry;
mod slots;
mod sys;
mod wakers;

pub use atomic::{Atomic, AtomicOp, AtomicType};
pub use choice::{Options, Survey, survey};
pub use endpoint::{Endpoint, Peer, Wait};
pub use error::{Error, ErrorKind, Result};
pub use info::Offer;
pub use memory::{Access, Memory, Pages, Registration, Span, Window};
pub use queue::{Completion, Operation, SIGNAL, Target};
