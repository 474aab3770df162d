//! How parts of any length lie in an eager message: each is a label, and then its bytes if all parts are small.

use bytemuck::{Pod, Zeroable};

use super::operation::{Parts, Pattern};
use super::tree::Tree;
use crate::Result;
use crate::collectives::check::corrupt;

/// The receiver of a part that is for all members.
const EVERYONE: u32 = u32::MAX;
/// The receiver in a label that has no part. Its length is the most bytes that its sender can receive.
const ROOM: u32 = u32::MAX - 1;
/// Set in a label's length if the bytes follow.
const ENCLOSED: u64 = 1 << 63;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Label {
    sender: u32,
    pub receiver: u32,
    length: u64,
}

impl Label {
    fn bytes(self) -> usize {
        (self.length & !ENCLOSED) as usize
    }
}

/// Calls `user` with each label in a message from the PE `from`, and with the bytes of the label and its part.
pub fn for_each(mut message: &[u8], from: u32, mut user: impl FnMut(Label, &[u8]) -> Result<()>) -> Result<()> {
    while !message.is_empty() {
        let label = message.get(..size_of::<Label>()).ok_or_else(|| corrupt(from))?;
        let label: Label = bytemuck::pod_read_unaligned(label);
        let enclosed = if label.length & ENCLOSED != 0 { label.bytes() } else { 0 };
        let (part, rest) = message.split_at_checked(size_of::<Label>() + enclosed).ok_or_else(|| corrupt(from))?;
        user(label, part)?;
        message = rest;
    }
    Ok(())
}

/// Appends this member's parts. False if it withholds their bytes, and appends only their labels.
pub fn pack(parts: &Parts<'_>, tree: &Tree, inbox: usize, room: usize, routed: bool, to: &mut Vec<u8>) -> Result<bool> {
    let (rank, sender) = (tree.place, tree.place as u32);
    let limit = if let Pattern::Broadcast(_) = parts.pattern { inbox } else { inbox / tree.size() };
    // A lack of room must reject on all members. If parts are routed, the others never see this member's labels,
    // so it forces a second step, which it can refuse.
    let may_lack_room = room < inbox;
    let enclosed = !(routed && may_lack_room) && parts.outgoing(rank).all(|(_, range)| range.len() <= limit);
    for (receiver, range) in parts.outgoing(rank) {
        let receiver = receiver.map_or(EVERYONE, |rank| rank as u32);
        let length = range.len() as u64 | if enclosed { ENCLOSED } else { 0 };
        to.extend_from_slice(bytemuck::bytes_of(&Label { sender, receiver, length }));
        if enclosed {
            parts.source.append_to(to, &range)?;
        }
    }
    if may_lack_room && !routed {
        to.extend_from_slice(bytemuck::bytes_of(&Label { sender, receiver: ROOM, length: room as u64 }));
    }
    Ok(enclosed)
}

/// Notes the lengths of this member's parts. If all parts are `enclosed` and every member has room for its own, it
/// also copies them to the target, and returns true.
pub fn unpack(parts: &Parts<'_>, tree: &Tree, message: &[u8], enclosed: bool) -> Result<bool> {
    // The message has passed through many members, of whom the last is the one to blame.
    let from = tree.levels.last().map_or(tree.pes[tree.place], |level| level.from);
    let is_ours = |label: Label| label.receiver == EVERYONE || label.receiver as usize == tree.place;
    let mut any_room = false;
    parts.received.iter().for_each(|length| length.set(0));
    for_each(message, from, |label, _| {
        let length = parts.received.get(label.sender as usize).ok_or_else(|| corrupt(from))?;
        if is_ours(label) {
            length.set(label.bytes());
        }
        any_room |= label.receiver == ROOM;
        Ok(())
    })?;
    if !enclosed || (any_room && !all_have_room(message, from, tree.size())?) {
        return Ok(false);
    }
    let ranges = parts.incoming();
    for_each(message, from, |label, part| match is_ours(label) {
        true => parts.target.write(ranges[label.sender as usize].start, &part[size_of::<Label>()..]),
        false => Ok(()),
    })?;
    Ok(true)
}

/// Whether every member has room for the parts meant for it. The caller has checked that the senders are ranks.
fn all_have_room(message: &[u8], from: u32, size: usize) -> Result<bool> {
    // By rank: the room, and the bytes that are for that member alone.
    let (mut members, mut for_everyone) = (vec![(usize::MAX, 0); size], 0);
    for_each(message, from, |label, _| {
        match label.receiver {
            ROOM => members[label.sender as usize].0 = label.bytes(),
            EVERYONE => for_everyone += label.bytes(),
            rank => members.get_mut(rank as usize).ok_or_else(|| corrupt(from))?.1 += label.bytes(),
        }
        Ok(())
    })?;
    Ok(members.iter().all(|&(room, bytes)| bytes + for_everyone <= room))
}
