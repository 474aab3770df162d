//! The transport over libfabric (OFI): frames, RMA and atomics on one reliable datagram endpoint.

mod address;
pub mod atomics;
mod fabric;
mod flow;
mod heartbeat;
mod links;
mod open;
mod queue;
mod registration;
mod wire;

pub use self::fabric::Fabric;
pub use self::open::{FabricSettings, LocalEndpoint};
pub use self::queue::{CompletionFlag, Work};
pub use self::registration::{PIECE_BYTES, span_of};
pub use self::wire::{decode_notice, encode_notice};
