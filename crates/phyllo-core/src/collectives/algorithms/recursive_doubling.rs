//! Recursive doubling: at each level of the tree, the two children swap all that they know.
//! It takes L rounds, and sends the whole message or vector in each.

use std::ops::Range;

use phyllo_kernels::reduce::{Reduction, Side};

use super::operation::Array;
use super::tree::{Level, Tree};
use crate::Result;
use crate::collectives::p2p::ranges::chunks;
use crate::collectives::p2p::{Buffer, Flow, Landing, P2p, STRIDE, Transfer, copy};

/// At each level, swaps `message` with the other child, and has `merge` add the other's to it.
#[inline]
pub async fn exchange(
    p2p: &impl P2p,
    levels: &[Level],
    message: &mut Vec<u8>,
    mut merge: impl FnMut(&Level, &mut Vec<u8>, &[u8]) -> Result<()>,
) -> Result<()> {
    for level in levels {
        level.to.iter().try_for_each(|&pe| p2p.send(pe, message))?;
        p2p.receive(level.from, |theirs| merge(level, message, theirs)).await?;
    }
    Ok(())
}

/// Returns once every member below the last of `levels` has called it.
pub async fn barrier(p2p: &impl P2p, levels: &[Level]) -> Result<()> {
    exchange(p2p, levels, &mut Vec::new(), |_, _, _| Ok(())).await
}

/// The merge of an allgather. It keeps the bytes of `ours` from `start` on in the order of the members' places.
pub fn concatenate(level: &Level, ours: &mut Vec<u8>, start: usize, theirs: &[u8]) {
    ours.extend_from_slice(theirs);
    if level.side() == Side::Right {
        ours[start..].rotate_right(theirs.len());
    }
}

/// A scan of large data, one segment at a time. At each level the children swap their totals, and the right one
/// puts the left one's before its prefixes. `tree` is by rank.
pub async fn scan(
    p2p: &impl P2p,
    tree: &Tree,
    Array { buffer: data, bytes }: &Array<'_>,
    reduction: Reduction,
    exclusive: bool,
    segment_bytes: usize,
) -> Result<()> {
    let step = segment_bytes.min(*bytes);
    // A node that ends the team comes before no other, so nobody needs its total.
    let needs_total = |level: &Level| level.own.end.max(level.other.end) < tree.size();
    let spare = match tree.levels.iter().any(needs_total) {
        true => Some([p2p.scratch(step)?, p2p.scratch(step)?]),
        false => None,
    };
    for segment in chunks(0..*bytes, step) {
        let spare = spare.as_ref().map(|blocks| blocks.each_ref().map(|it| Buffer::standing_in(it, segment.start)));
        let (mut total, mut has_prefix) = (data, !exclusive);
        let flows = |pes: &[u32]| Vec::from_iter(pes.iter().map(|&pe| Flow { pe, range: segment.clone() }));
        for level in &tree.levels {
            let (mut sends, mut receives) = (flows(&level.to), flows(&[level.from]));
            let is_left = level.side() == Side::Left;
            if let Some([merged, theirs]) = spare.as_ref().filter(|_| needs_total(level)) {
                p2p.transfer(Transfer::new(total, sends, theirs, receives)).await?;
                let operands = if is_left { [total, theirs] } else { [theirs, total] };
                combine(p2p, reduction, merged, operands, &segment).await?;
                total = merged;
                match (is_left, has_prefix) {
                    (true, _) => {}
                    (false, true) => combine(p2p, reduction, data, [theirs, data], &segment).await?,
                    (false, false) => copy(p2p, theirs, segment.clone(), data, segment.start).await?,
                }
            } else {
                if is_left { &mut receives } else { &mut sends }.clear();
                let landing = if has_prefix { Landing::Combine(reduction, Side::Right) } else { Landing::Copy };
                p2p.transfer(Transfer { landing, ..Transfer::new(total, sends, data, receives) }).await?;
            }
            has_prefix |= !is_left;
        }
        for chunk in chunks(segment.clone(), STRIDE) {
            data.with(&chunk, |prefix| match has_prefix {
                true => reduction.conclude(prefix, tree.place + 1),
                false => reduction.fill_identity(prefix),
            })?;
            p2p.spend(chunk.len()).await;
        }
    }
    Ok(())
}

async fn combine(
    p2p: &impl P2p,
    reduction: Reduction,
    target: &Buffer<'_>,
    [left, right]: [&Buffer<'_>; 2],
    range: &Range<usize>,
) -> Result<()> {
    for chunk in chunks(range.clone(), STRIDE) {
        left.with(&chunk, |a| right.with(&chunk, |b| target.with(&chunk, |to| reduction.combine(to, a, b))))?;
        p2p.spend(chunk.len()).await;
    }
    Ok(())
}
