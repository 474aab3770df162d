//! Point-to-point communication between a team's members: the `P2p` trait, and `Endpoint`, which implements it.

mod buffer;
mod endpoint;
mod frames;
mod interface;
mod link;
mod preposted;
pub mod ranges;
mod rdma;
mod scratch;
mod single_copy;

pub use self::buffer::{Buffer, Lender};
pub use self::endpoint::Endpoint;
pub use self::interface::{Flow, Landing, P2p, STRIDE, Transfer, copy};
pub use self::scratch::ScratchPool;
