//! One-sided puts, gets and atomics on the parts of a window.

mod rma;
mod served;
mod shape;

use std::rc::Rc;

pub use self::served::RegionService;
pub use self::shape::{Layout, Shape};
use crate::element::Atomic;
use crate::runtime::Runtime;
use crate::window::Part;
use crate::{Result, bail};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Put,
    Get,
}

/// Moves bytes between the task's first buffer and a part. A put ends when they are visible there.
pub async fn transfer(runtime: Rc<Runtime>, direction: Direction, part: Part, shape: Shape) -> Result<()> {
    shape.check(shape.remote, part.len as usize)?;
    check_local(&runtime, shape)?;
    let (Some(remote), Some(owner)) = (part.mapped(&runtime), runtime.host.mapped(part.pe)) else {
        let outcome = match rma::suits(part, shape) {
            true => rma::transfer(&runtime, direction, part, shape).await,
            // Boxed, so that the task stays small for the operations where that shows.
            false => Box::pin(served::transfer(&runtime, direction, part, shape)).await,
        };
        return outcome.or_else(|error| check_local(&runtime, shape).and(Err(error)));
    };
    runtime.with_buffers(|[local, ..]| match direction {
        Direction::Put => shape.copy((local, shape.local), (remote, shape.remote)).map(|()| owner.nudge()),
        Direction::Get => shape.copy((remote, shape.remote), (local, shape.local)),
    })
}

/// JavaScript found the range to fit when the call was made.
fn check_local(runtime: &Runtime, shape: Shape) -> Result<()> {
    if runtime.with_buffers(|[local, ..]| shape.check(shape.local, local.len())).is_err() {
        bail!(Tensor, "a typed array was detached or shrunk before its transfer ended. Await it before a release.");
    }
    Ok(())
}

/// Applies an atomic at a byte offset of a part, and leaves the previous value in the first register.
pub async fn atomic(runtime: Rc<Runtime>, part: Part, offset: usize, atomic: Atomic) -> Result<()> {
    let width = atomic.dtype.width();
    if !offset.is_multiple_of(width) || offset.saturating_add(width) > part.len as usize {
        bail!(Tensor, "no {} lies at byte {offset} of a region of {} bytes", atomic.dtype.name(), part.len);
    }
    let previous = match (part.mapped(&runtime), runtime.host.mapped(part.pe)) {
        _ if rma::takes_atomic(&runtime, part, atomic)? => rma::atomic(&runtime, part, offset, atomic).await?,
        (Some(memory), Some(owner)) => atomic.apply(memory, offset).inspect(|_| owner.nudge())?,
        _ => served::atomic(&runtime, part, offset, atomic).await?,
    };
    runtime.registers()[0].set(previous);
    Ok(())
}
