//! One-sided puts, gets and atomics on the parts of a window.

mod fabric;
mod served;
mod shape;

use std::rc::Rc;

pub use self::served::RegionService;
pub use self::shape::{Layout, Shape};
use crate::comm::Comm;
use crate::memory::window::Part;
use crate::{Result, bail};
use phyllo_kernels::element::Atomic;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Put,
    Get,
}

/// Moves bytes between the task's first buffer and a part. A put ends when they are visible there.
pub async fn transfer(comm: Rc<Comm>, direction: Direction, part: Part, shape: Shape) -> Result<()> {
    shape.check(shape.remote, part.len as usize)?;
    check_local(&comm, shape)?;
    let (Some(remote), Some(owner)) = (part.mapped(&comm), comm.host.mapped(part.pe)) else {
        let outcome = match fabric::suits(part, shape) {
            true => fabric::transfer(&comm, direction, part, shape).await,
            // Boxed, so that the task stays small for the operations where that shows.
            false => Box::pin(served::transfer(&comm, direction, part, shape)).await,
        };
        return outcome.or_else(|error| check_local(&comm, shape).and(Err(error)));
    };
    comm.with_buffers(|[local, ..]| match direction {
        Direction::Put => shape.copy((local, shape.local), (remote, shape.remote)).map(|()| owner.nudge()),
        Direction::Get => shape.copy((remote, shape.remote), (local, shape.local)),
    })
}

/// JavaScript found the range to fit when the call was made.
fn check_local(comm: &Comm, shape: Shape) -> Result<()> {
    if comm.with_buffers(|[local, ..]| shape.check(shape.local, local.len())).is_err() {
        bail!(Tensor, "a typed array was detached or shrunk before its transfer ended. Await it before a release.");
    }
    Ok(())
}

/// Applies an atomic at a byte offset of a part, and leaves the previous value in the first register.
pub async fn atomic(comm: Rc<Comm>, part: Part, offset: usize, atomic: Atomic) -> Result<()> {
    let width = atomic.dtype.width();
    if !offset.is_multiple_of(width) || offset.saturating_add(width) > part.len as usize {
        bail!(Tensor, "no {} lies at byte {offset} of a region of {} bytes", atomic.dtype.name(), part.len);
    }
    let previous = match (part.mapped(&comm), comm.host.mapped(part.pe)) {
        _ if fabric::takes_atomic(&comm, part, atomic)? => fabric::atomic(&comm, part, offset, atomic).await?,
        (Some(memory), Some(owner)) => atomic.apply(memory, offset).inspect(|_| owner.nudge())?,
        _ => served::atomic(&comm, part, offset, atomic).await?,
    };
    comm.registers()[0].set(previous);
    Ok(())
}
