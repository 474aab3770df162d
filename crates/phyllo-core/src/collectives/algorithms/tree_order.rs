//! Combining the members' data on one PE, bracketed as the tree brackets it. So a result has the same bits whether
//! it was computed in shared memory or by messages.

use phyllo_kernels::reduce::Reduction;
use phyllo_kernels::span::Span;

use super::tree::left_size;
use crate::Result;
use crate::collectives::p2p::ranges::chunks;

/// Data is combined in blocks of this size, so that partial results stay in the first-level cache.
pub const BLOCK: usize = 8 << 10;

/// Combines `members` into each of `targets`, which may be members too. Pass `team_size` if they are the whole team,
/// so that a mean is divided. `partials` is scratch that the caller keeps between calls.
pub fn reduce(
    reduction: Reduction,
    members: &[Span<'_>],
    targets: &[Span<'_>],
    team_size: Option<usize>,
    partials: &mut Vec<u8>,
) -> Result<()> {
    let depth = members.len().next_power_of_two().ilog2() as usize;
    partials.resize(if depth > 1 { 2 * depth * BLOCK } else { 0 }, 0);
    let partials = Span::of(partials);
    let conclusion = team_size.filter(|_| reduction.has_conclusion());
    // The last combination writes a second target in the same pass, if what it writes is the result.
    let second = usize::from(targets.len() > 1 && members.len() > 1 && conclusion.is_none());
    for block in chunks(0..targets[0].len(), BLOCK) {
        let part = |index: usize| targets[index].slice(block.start, block.len());
        let result = part(0)?;
        match members {
            [only] => result.copy_from(only.slice(block.start, block.len())?)?,
            _ => fold(reduction, members, block.start, [result, part(second)?], partials)?,
        }
        conclusion.map_or(Ok(()), |size| reduction.conclude(result, size))?;
        (second + 1..targets.len()).try_for_each(|index| part(index)?.copy_from(result))?;
    }
    Ok(())
}

/// Combines one block of two or more `members`. It writes `results` last, so they may be among the members.
fn fold(
    reduction: Reduction,
    members: &[Span<'_>],
    offset: usize,
    results: [Span<'_>; 2],
    spare: Span<'_>,
) -> Result<()> {
    let (left, right) = members.split_at(left_size(members.len()));
    let (mut operands, len) = (results, results[0].len());
    for (index, child) in [left, right].into_iter().enumerate() {
        operands[index] = if let [only] = child {
            only.slice(offset, len)?
        } else {
            let partial = spare.slice(index * BLOCK, len)?;
            fold(reduction, child, offset, [partial; 2], spare.slice(2 * BLOCK, spare.len() - 2 * BLOCK)?)?;
            partial
        };
    }
    reduction.combine_twice(results, operands[0], operands[1])
}

/// Replaces the data of each of a team's `members` with its prefix.
pub fn scan(reduction: Reduction, members: &[Span<'_>], exclusive: bool) -> Result<()> {
    let mut blocks = members.to_vec();
    for block in chunks(0..members[0].len(), BLOCK) {
        for (part, member) in blocks.iter_mut().zip(members) {
            *part = member.slice(block.start, block.len())?;
        }
        prefixes(reduction, &blocks)?;
        if exclusive {
            blocks.windows(2).rev().try_for_each(|pair| pair[1].copy_from(pair[0]))?;
            reduction.fill_identity(blocks[0])?;
        }
        (1..).zip(&blocks).try_for_each(|(count, &prefix)| reduction.conclude(prefix, count))?;
    }
    Ok(())
}

fn prefixes(reduction: Reduction, members: &[Span<'_>]) -> Result<()> {
    if members.len() > 1 {
        let (left, right) = members.split_at(left_size(members.len()));
        prefixes(reduction, left)?;
        prefixes(reduction, right)?;
        right.iter().try_for_each(|&member| reduction.combine(member, left[left.len() - 1], member))?;
    }
    Ok(())
}
