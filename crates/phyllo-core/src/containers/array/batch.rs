//! Operations on elements given by their indices. A batch takes one of four ways: it is combined in a private table, or
//! reads a private copy, or works in place if every part is mapped, or is sent to the owners.

use phyllo_kernels::budget::{Budget, QUANTUM};
use phyllo_kernels::element::Op;
use phyllo_kernels::scratch::Scratch;
use phyllo_kernels::span::Span;
use phyllo_kernels::update::{self, BLOCK, Update};

use super::access::Access;
use super::array::Slice;
use super::entries::{Batch, Calls, Entries};
use super::layout::Loop;
use super::range;
use crate::aggregate::{self, Slotted, blocks};
use crate::rma::{Direction, Origin};
use crate::{Result, bail};

/// This many checks of an index cost as much as one access to a random element.
const CHECKS_PER_UNIT: usize = 16;

pub async fn batch(slice: Slice, batch: Batch) -> Result<()> {
    let (entries, budget) = (Entries::new(&slice, batch)?, &*slice.budget);
    let (loads, indivisible) = (entries.only_op == Some(Op::Load), matches!(batch.calls, Calls::One { .. }));
    let all_mapped = || slice.parts().iter().all(|part| part.mapped(&slice.comm.host).is_some());
    let gathers = loads && aggregate::gather_pays(&entries, slice.dtype().width(), all_mapped);
    let copy = gathers.then(|| Scratch::zeroed(slice.bytes()));
    let mut access = Access::new(&slice, !loads)?;
    if let Some(op) = entries.only_op
        && let Some(mut table) = aggregate::table_for(&entries, op)?
    {
        aggregate::combine(&entries, &mut table, budget).await?;
        access.begin(indivisible).await?;
        let issued = range::accumulate(&slice, &mut access, op, &table).await;
        return access.finish(issued).await;
    }
    if indivisible {
        check(&slice, &entries).await?;
    }
    access.begin(indivisible).await?;
    if let Some(copy) = &copy {
        let origin = Origin::Private(copy.span());
        let issued = range::start_transfer(&slice, &mut access, Direction::Get, origin).await;
        access.finish(issued).await?;
        return aggregate::gather(&entries, copy.span(), budget).await;
    }
    let issued = match slice.parts().iter().map(|&part| access.epoch.mapped(part)).collect::<Option<Vec<_>>>() {
        Some(memories) => in_place(&slice, &entries, &mut access, &memories).await,
        None => aggregate::by_owner(&entries, &mut access, budget).await,
    };
    access.finish(issued).await
}

/// Finds a bad index or divisor before anything is changed.
async fn check(slice: &Slice, entries: &Entries<'_>) -> Result<()> {
    let divides = !slice.dtype().is_float() && matches!(entries.only_op, Some(Op::Div | Op::Rem));
    for block in blocks(entries.count(), QUANTUM) {
        slice.budget.spend(block.len() / CHECKS_PER_UNIT).await;
        entries.check_indices(block.clone())?;
        if divides
            && let Some(position) = entries.with_update(|it| Ok(it.operands.find_zero(block, it.dtype.width())))?
        {
            bail!(Tensor, "integer division by zero, at position {position} of the batch");
        }
    }
    Ok(())
}

async fn in_place(slice: &Slice, entries: &Entries<'_>, access: &mut Access<'_>, memories: &[Span<'_>]) -> Result<()> {
    let (own, mut indices) = (slice.array.storage.own as u64, Vec::new());
    for block in blocks(entries.count(), BLOCK) {
        slice.budget.spend(block.len()).await;
        entries.widen(block.clone(), slice.begin, &mut indices)?;
        let foreign = entries.with_update(|update| {
            slice.array.layout.with_rule(InPlace {
                update: &update.skip(block.start),
                indices: &indices,
                memories,
                own,
            })
        })?;
        access.epoch.mapped_bytes += foreign * slice.dtype().width() as u64;
    }
    Ok(())
}

/// Applies a block, and counts its elements that are not in this PE's part.
struct InPlace<'a> {
    update: &'a Update<'a>,
    indices: &'a [u64],
    memories: &'a [Span<'a>],
    own: u64,
}

impl Loop for InPlace<'_> {
    type Output = Result<u64>;

    #[inline(never)]
    fn run(self, place: impl Fn(u64) -> (u64, u64)) -> Result<u64> {
        let (InPlace { update, indices, memories, own }, mut foreign) = (self, 0);
        update::apply(update, indices.len(), |entry| {
            let (part, offset) = place(indices[entry]);
            foreign += u64::from(part != own);
            (memories[part as usize], offset)
        })?;
        Ok(foreign)
    }
}
