//! Inclusive prefix reduction by reduce-then-scan. Each PE totals one range of indices, the PEs allgather the totals,
//! and each scans its range, starting from the totals before it. Every element is read twice and written once.

use phyllo_kernels::budget::Budget;
use phyllo_kernels::element::{Element, Op};
use phyllo_kernels::prefix;
use phyllo_kernels::span::Span;
use phyllo_kernels::with_dtype;

use crate::Result;
use crate::collectives::Team;
use crate::containers::array::{Slice, transfer};
use crate::rma::{Direction, Origin};

/// The elements that are fetched, scanned and put back at once.
const CHUNK: usize = 1 << 17;

/// With `mean`, each sum is divided by the number of its terms. If it fails on any member, it fails on all.
pub async fn scan(slice: Slice, team: &Team, op: Op, mean: bool) -> Result<()> {
    let (dtype, indices) = (slice.dtype(), slice.array.layout.consecutive_share(team.rank(), slice.indices()));
    let share = Slice { begin: indices.start, len: indices.end - indices.start, raced: false, ..slice.clone() };
    let mut words = vec![0u64; (CHUNK.min(share.len as usize) * dtype.width()).div_ceil(8)];
    let mut pass = async |mut carry, writes: bool| {
        for chunk in share.chunks(CHUNK) {
            let values = &mut bytemuck::cast_slice_mut::<u64, u8>(&mut words)[..chunk.bytes()];
            transfer(&chunk, Direction::Get, Origin::Private(Span::of(values))).await?;
            slice.budget.spend(chunk.len as usize / 4).await;
            carry = prefix::scan(dtype, op, values, carry);
            if writes && mean {
                prefix::sums_to_means(dtype, values, chunk.begin - slice.begin)?;
            }
            if writes {
                transfer(&chunk, Direction::Put, Origin::Private(Span::of(values))).await?;
            }
        }
        Ok(carry)
    };
    // Nobody needs the total of the last range.
    let total = team.agree(if indices.end == slice.indices().end { Ok(None) } else { pass(None, false).await }).await?;
    let (totals, counts) = team.allgather(total.as_slice()).await?;
    let earlier = totals.into_iter().take(counts[..team.rank()].iter().sum());
    let carry = earlier.reduce(|a, b| with_dtype!(dtype, T => T::from_word(a).combine(op, T::from_word(b)).to_word()));
    team.agree(pass(carry, true).await).await.map(drop)
}
