//! A put, get or atomic that is a whole operation by itself, and keeps no order with any other.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use phyllo_kernels::column::Column;
use phyllo_kernels::element::Atomic;
use phyllo_kernels::span::Span;
use phyllo_kernels::strided::Shape;
use phyllo_kernels::update::Update;

use super::epoch::Epoch;
use super::fabric;
use super::request::{LockMode, Request, corrupt};
use super::transfer::{Direction, Origin, Transfer};
use crate::comm::Comm;
use crate::memory::window::Part;
use crate::{Result, bail};

/// Moves bytes between the task's first buffer and a part. A put ends when they are visible there.
pub async fn transfer(comm: &Comm, direction: Direction, target: Part, shape: Shape) -> Result<()> {
    let transfer = Transfer { direction, origin: Origin::Lent, target, shape, word: 1 };
    shape.reversed().check_origin(target.len as usize)?;
    check_lent(comm, shape)?;
    let (Some(memory), Some(owner)) = (target.mapped(&comm.host), comm.host.mapped(target.pe)) else {
        // Boxed, since a large future would slow the mapped case, whose task is allocated for every call.
        return Box::pin(transfer_unmapped(comm, transfer)).await;
    };
    transfer.copy_mapped(comm, memory)?;
    // Either way a full fence follows the copy.
    if direction == Direction::Put {
        owner.ring_if_watching()
    } else {
        fence(SeqCst)
    }
    Ok(())
}

async fn transfer_unmapped(comm: &Comm, transfer: Transfer<'_>) -> Result<()> {
    let mut epoch = Epoch::new(comm, LockMode::None);
    let outcome = async {
        epoch.transfer(transfer, true).await?;
        epoch.flush().await
    }
    .await;
    epoch.await_rdma().await;
    outcome.or_else(|error| check_lent(comm, transfer.shape).and(Err(error)))
}

/// JavaScript checked the range at the call, so it can fail to fit only if the typed array has changed since.
fn check_lent(comm: &Comm, shape: Shape) -> Result<()> {
    if Origin::Lent.with(comm, |origin| shape.check_origin(origin.len())).is_err() {
        bail!(Tensor, "a typed array was detached or shrunk before its transfer ended. Await it before a release.");
    }
    Ok(())
}

/// Applies a sequentially consistent atomic at a byte offset of a part, and returns the previous value.
pub async fn atomic(comm: &Comm, part: Part, offset: usize, atomic: Atomic) -> Result<u64> {
    let width = atomic.dtype.width();
    if !offset.is_multiple_of(width) || offset.saturating_add(width) > part.len as usize {
        bail!(Tensor, "no {} lies at byte {offset} of a region of {} bytes", atomic.dtype.name(), part.len);
    }
    match (part.mapped(&comm.host), comm.host.mapped(part.pe)) {
        _ if fabric::takes_atomic(comm, part, atomic)? => fabric::atomic(comm, part, offset, atomic).await,
        (Some(memory), Some(owner)) => atomic.apply(memory, offset).inspect(|_| owner.ring_if_watching()),
        _ => Box::pin(atomic_by_request(comm, part, offset / width, atomic)).await,
    }
}

/// Sends the atomic as an indexed update of one element.
async fn atomic_by_request(comm: &Comm, part: Part, element: usize, atomic: Atomic) -> Result<u64> {
    let (operand, expected, mut result) = (atomic.operand.to_le_bytes(), atomic.expected.to_le_bytes(), [0u8; 8]);
    let update = Update::uniform(atomic.dtype, atomic.op, true, Column::new(&operand, 0));
    let update = Update { expected: Column::new(&expected, 0), results: Span::of(&mut result), ..update };
    let request = Request::indexed(part, &update, &[element as u64], &[0]);
    let on_reply = |reply: Vec<u8>| match reply.len() == atomic.dtype.width() {
        true => update.results.copy_from(&reply),
        false => Err(corrupt()),
    };
    let mut epoch = Epoch::new(comm, LockMode::None);
    epoch.send(part, request, Box::new(on_reply)).await?;
    epoch.flush().await?;
    update.results.load(0).map(u64::from_le_bytes)
}
