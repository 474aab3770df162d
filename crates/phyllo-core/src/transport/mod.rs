//! How frames get from one PE to another: through shared memory within a host, and through libfabric between hosts.
//!
//! A transport never blocks and has no thread. The layer above polls it, and sleeps as `prepare_wait` says.

mod frame;
mod interface;
pub mod ofi;
mod setting;
pub mod shm;

pub use self::frame::{Frame, MAX_BODY, Tag, VirtualChannel};
pub use self::interface::{Transport, WaitOn};
pub use self::setting::TransportSetting;
