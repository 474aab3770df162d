//! The eager path, which every small collective takes: recursive doubling of one message, in L rounds. The message
//! is the signature and then the data. A large collective starts on the same path, with no data.
//!
//! Who sends to whom depends on the team alone. So members that disagree about anything else still all reach the
//! end, and all learn that they disagree.

use std::mem::offset_of;

use phyllo_kernels::reduce::Side;
use phyllo_kernels::span::Span;

use super::operation::Operation;
use super::recursive_doubling::{concatenate, exchange};
use super::segments::block;
use super::tree::{Level, Tree};
use super::{hypercube, parts};
use crate::Result;
use crate::collectives::check::signature::{FAULT, WITHHELD};
use crate::collectives::check::{Signature, corrupt};
use crate::collectives::p2p::P2p;

const HEADER: usize = size_of::<Signature>();

/// Returns the signature's code with the flags of all members. With `FAULT` nothing has changed, and with `WITHHELD`
/// only the lengths of the parts have arrived. With `routed`, parts go only to their receivers, after the exchange.
/// `tree` is by rank.
#[inline]
pub async fn run(
    p2p: &impl P2p,
    tree: &Tree,
    signature: &Signature,
    operation: &Operation<'_>,
    routed: bool,
    message: &mut Vec<u8>,
) -> Result<u32> {
    // What does not go into the exchange: a scan's prefix, or the parts to be routed.
    let mut kept = Vec::new();
    message.clear();
    message.extend_from_slice(bytemuck::bytes_of(signature));
    let mut code = signature.code | pack(operation, tree, routed, message, &mut kept)?;
    set_code(message, code);
    let check_and_merge = |level: &Level, ours: &mut Vec<u8>, theirs: &[u8]| {
        let (header, data) = theirs.split_at_checked(HEADER).ok_or_else(|| corrupt(level.from))?;
        code |= signature.compare(&bytemuck::pod_read_unaligned(header));
        set_code(ours, code);
        if code & FAULT != 0 {
            ours.truncate(HEADER);
            return Ok(());
        }
        merge(operation, level, ours, data, &mut kept)
    };
    exchange(p2p, &tree.levels, message, check_and_merge).await?;
    if code & FAULT != 0 {
        return Ok(code);
    }
    if routed {
        let mut arrived = Box::pin(hypercube::route(p2p, tree, kept)).await?;
        return unpack(operation, tree, code, &mut arrived, &[]);
    }
    unpack(operation, tree, code, &mut message[HEADER..], &kept)
}

#[inline]
fn set_code(message: &mut [u8], code: u32) {
    message[offset_of!(Signature, code)..][..4].copy_from_slice(&code.to_ne_bytes());
}

/// Appends this member's data to the message, and returns any flags for the signature.
#[inline]
fn pack(
    operation: &Operation<'_>,
    tree: &Tree,
    routed: bool,
    message: &mut Vec<u8>,
    kept: &mut Vec<u8>,
) -> Result<u32> {
    let data = match operation {
        Operation::Reduce { data, .. } | Operation::Scan { data, .. } | Operation::ReduceScatter { data, .. } => data,
        Operation::Broadcast { data, root } if *root == tree.place => data,
        Operation::AnnounceParts { parts, inbox, room } => {
            let enclosed = parts::pack(parts, tree, *inbox, *room, routed, if routed { kept } else { message })?;
            return Ok(if enclosed { 0 } else { WITHHELD });
        }
        _ => return Ok(0),
    };
    data.buffer.append_to(message, &(0..data.bytes))?;
    if let Operation::Scan { exclusive: false, .. } = operation {
        kept.extend_from_slice(&message[HEADER..]);
    }
    Ok(0)
}

/// Both children of a node put the left one's data first, so all members get the same bits.
#[inline]
fn merge(
    operation: &Operation<'_>,
    level: &Level,
    ours: &mut Vec<u8>,
    theirs: &[u8],
    kept: &mut Vec<u8>,
) -> Result<()> {
    let (Operation::Reduce { reduction, .. }
    | Operation::Scan { reduction, .. }
    | Operation::ReduceScatter { reduction, .. }) = operation
    else {
        concatenate(level, ours, HEADER, theirs);
        return Ok(());
    };
    reduction.absorb(Span::of(&mut ours[HEADER..]), level.side(), theirs)?;
    match (operation, level.side()) {
        (Operation::Scan { .. }, Side::Right) if kept.is_empty() => kept.extend_from_slice(theirs),
        (Operation::Scan { .. }, Side::Right) => reduction.absorb(Span::of(kept), Side::Right, theirs)?,
        _ => {}
    }
    Ok(())
}

/// Writes this member's result, from the data of all members. Returns `code` with any further flags.
#[inline]
fn unpack(operation: &Operation<'_>, tree: &Tree, code: u32, merged: &mut [u8], prefix: &[u8]) -> Result<u32> {
    let (rank, size) = (tree.place, tree.size());
    match operation {
        Operation::Reduce { data, reduction, root } if root.is_none_or(|root| root == rank) => {
            reduction.conclude(Span::of(merged), size)?;
            data.buffer.write(0, merged)?;
        }
        Operation::Scan { data, reduction, .. } => data.buffer.with(&(0..data.bytes), |data| match prefix {
            [] => reduction.fill_identity(data),
            _ => data.write(0, prefix).and_then(|()| reduction.conclude(data, rank + 1)),
        })?,
        Operation::ReduceScatter { data, reduction, target } => {
            let own = &mut merged[block(data.bytes, reduction.dtype.width(), rank, size)];
            reduction.conclude(Span::of(own), size)?;
            target.write(0, own)?;
        }
        Operation::Broadcast { data, root } if *root != rank => {
            if merged.len() != data.bytes {
                return Err(corrupt(tree.pes[*root]));
            }
            data.buffer.write(0, merged)?;
        }
        Operation::AnnounceParts { parts, .. } => {
            let arrived = parts::unpack(parts, tree, merged, code & WITHHELD == 0)?;
            return Ok(if arrived { code } else { code | WITHHELD });
        }
        _ => {}
    }
    Ok(code)
}
