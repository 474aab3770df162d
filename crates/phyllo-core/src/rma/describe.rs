//! What a PE tells the others about its part of a window.

use crate::Result;
use crate::comm::Comm;
use crate::memory::window::{Part, Window};

/// In a job that uses libfabric, this also registers the part for RMA. Unless that is `required`, the part stays
/// unregistered if registering fails, or if it would use up a limit on locked memory that later regions need.
pub fn describe(comm: &Comm, window: &Window, required: bool) -> Result<Part> {
    let block = window.own_block()?;
    let part = Part::new(comm.host.pe, block);
    if !comm.host.uses_network || (!required && comm.queues().fabric()?.pinning_is_limited()) {
        return Ok(part);
    }
    let exposed = comm.queues().fabric()?.expose(block);
    exposed
        .map(|remote| part.registered(remote.base, remote.key))
        .or_else(|error| if required { Err(error) } else { Ok(part) })
}
