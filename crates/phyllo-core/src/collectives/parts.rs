//! The collectives whose members send parts of any length. The first step tells everyone the lengths, and brings
//! the parts too if all are small. If not, JavaScript makes room and a second step moves them (`deliver`).

use std::cell::Cell;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::Call;
use super::header::{HEADER, Outcome, append, concatenate, corrupt};
use super::memory::{DATA, LENGTHS, Memory, OUTPUT};
use super::signature::{Collective, LARGE};
use crate::Result;

/// Up to this size, a team's members all get every part, which saves the rounds that routing takes.
const UNROUTED_SIZE: usize = 4;
pub const EVERYONE: u32 = u32::MAX;
/// The target of a label that is no part: its length is the room that its source has for what it receives.
const ROOM: u32 = u32::MAX - 1;
/// Set in a label's length if the part follows it.
const ENCLOSED: u64 = 1 << 63;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Label {
    source: u32,
    target: u32,
    length: u64,
}

impl Label {
    fn bytes(self) -> u64 {
        self.length & !ENCLOSED
    }
}

/// Calls `user` with each part's label, and with its bytes from the label on.
fn each_part(mut bytes: &[u8], from: u32, mut user: impl FnMut(Label, &[u8]) -> Result<()>) -> Result<()> {
    while !bytes.is_empty() {
        let label: Label = bytemuck::pod_read_unaligned(bytes.get(..size_of::<Label>()).ok_or_else(|| corrupt(from))?);
        let enclosed = if label.length & ENCLOSED != 0 { label.bytes() as usize } else { 0 };
        let (part, rest) = bytes.split_at_checked(size_of::<Label>() + enclosed).ok_or_else(|| corrupt(from))?;
        user(label, part)?;
        bytes = rest;
    }
    Ok(())
}

impl Call {
    pub(super) fn with_lengths<R>(&self, user: impl FnOnce(&[Cell<f64>], &[Cell<f64>]) -> Result<R>) -> Result<R> {
        self.with(&Memory::Lent(LENGTHS), &(0..16 * self.size()), |table| {
            let (outgoing, incoming) = table.cells()?.split_at(self.size());
            user(outgoing, incoming)
        })
    }

    /// Calls `user` with the target and the range of each of this member's parts. A single part has the first length.
    pub(super) fn each_outgoing(
        &self,
        collective: Collective,
        mut user: impl FnMut(u32, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        self.with_lengths(|outgoing, _| match collective {
            Collective::Broadcast | Collective::Scatter if !self.is_root() => Ok(()),
            Collective::Broadcast | Collective::Allgather => user(EVERYONE, 0..outgoing[0].get() as usize),
            Collective::Gather => user(self.signature.root, 0..outgoing[0].get() as usize),
            _ => (0..).zip(laid_out(outgoing)).try_for_each(|(rank, range)| user(rank, range)),
        })
    }

    /// Parts arrive in the output if none is over its share of that, which all members make the same size.
    pub(super) async fn announce_parts(&self, collective: Collective) -> Result<Outcome> {
        let inbox = self.comm.with_buffers(|buffers| buffers[OUTPUT].len());
        let limit = if collective == Collective::Broadcast { inbox } else { inbox / self.size() };
        let routed = matches!(collective, Collective::Scatter | Collective::Alltoall) && self.size() > UNROUTED_SIZE;
        // Too little room must reject on all members. Either all can tell from the labels, or it takes a second step.
        let room = Some(self.room()?).filter(|&room| room < inbox as u64);
        let mut large = routed && room.is_some();
        self.each_outgoing(collective, |_, range| {
            large |= range.len() > limit;
            Ok(())
        })?;
        let mut message = self.new_message(if large { LARGE } else { 0 });
        self.each_outgoing(collective, |target, range| {
            let length = range.len() as u64 | if large { 0 } else { ENCLOSED };
            message.extend_from_slice(bytemuck::bytes_of(&Label { source: self.team.rank as u32, target, length }));
            let enclosed = if large { 0..0 } else { range };
            self.with(&Memory::Lent(DATA), &enclosed, |part| append(&mut message, part))
        })?;
        if let Some(length) = room.filter(|_| !routed) {
            message.extend_from_slice(bytemuck::bytes_of(&Label {
                source: self.team.rank as u32,
                target: ROOM,
                length,
            }));
        }
        let held = if routed { message.split_off(HEADER) } else { Vec::new() };
        let mut outcome = self.exchange(&self.team.by_rank.levels, &mut message, concatenate).await?;
        if outcome == Outcome::Done && !self.all_have_room(&message[HEADER..])? {
            outcome = Outcome::Announced;
        }
        if outcome != Outcome::Refused {
            let arrived = if routed { &self.route(held).await?[..] } else { &message[HEADER..] };
            self.unpack(arrived, outcome == Outcome::Done)?;
        }
        self.recycle(message);
        Ok(outcome)
    }

    /// The bytes that this member can take. JavaScript gives infinity for a result that it has yet to make.
    fn room(&self) -> Result<u64> {
        let place = 16 * self.size();
        self.with(&Memory::Lent(LENGTHS), &(place..place + 8), |room| Ok(room.cells::<f64>()?[0].get() as u64))
    }

    fn all_have_room(&self, parts: &[u8]) -> Result<bool> {
        let (mut rooms, mut for_each) = (Vec::new(), 0);
        each_part(parts, self.last_source(), |label, _| {
            rooms.extend((label.target == ROOM).then_some(label));
            for_each += if label.target == EVERYONE { label.bytes() } else { 0 };
            Ok(())
        })?;
        if rooms.is_empty() {
            return Ok(true);
        }
        let mut received = vec![for_each; self.size()];
        each_part(parts, self.last_source(), |label, _| {
            received.get_mut(label.target as usize).into_iter().for_each(|total| *total += label.bytes());
            Ok(())
        })?;
        Ok(rooms.iter().all(|room| received.get(room.source as usize).is_some_and(|&total| total <= room.length)))
    }

    /// Whom to blame for a corrupt message.
    fn last_source(&self) -> u32 {
        self.team.by_rank.levels.last().map_or(self.comm.host.pe, |level| level.from)
    }

    /// From the top of the tree down, hands the other side what is meant for it.
    async fn route(&self, mut held: Vec<u8>) -> Result<Vec<u8>> {
        for level in self.team.by_rank.levels.iter().rev() {
            let (mut kept, mut leaving) = (Vec::new(), Vec::new());
            each_part(&held, level.from, |label, part| {
                let pile = if level.own.contains(&(label.target as usize)) { &mut kept } else { &mut leaving };
                pile.extend_from_slice(part);
                Ok(())
            })?;
            self.send(level.from, &leaving)?;
            for &pe in &level.to {
                kept.append(&mut self.receive(pe).await?);
            }
            held = kept;
        }
        Ok(held)
    }

    /// Notes the lengths of the parts for this member, and with `complete` lays them out in the order of their sources.
    fn unpack(&self, parts: &[u8], complete: bool) -> Result<()> {
        let from = self.last_source();
        let is_ours = |label: Label| label.target == EVERYONE || label.target as usize == self.team.rank;
        self.with_lengths(|_, incoming| {
            incoming.iter().for_each(|length| length.set(0.0));
            each_part(parts, from, |label, _| {
                let length = incoming.get(label.source as usize).ok_or_else(|| corrupt(from))?;
                if is_ours(label) {
                    length.set(label.bytes() as f64);
                }
                Ok(())
            })?;
            if !complete {
                return Ok(());
            }
            let ranges: Vec<_> = laid_out(incoming).collect();
            each_part(parts, from, |label, part| {
                let range = if is_ours(label) { &ranges[label.source as usize] } else { return Ok(()) };
                self.with(&Memory::Lent(OUTPUT), range, |target| target.write(0, &part[size_of::<Label>()..]))
            })
        })
    }
}

/// Parts of these lengths, one after the other.
pub fn laid_out(lengths: &[Cell<f64>]) -> impl Iterator<Item = Range<usize>> {
    lengths.iter().scan(0, |end: &mut usize, length| {
        let start = std::mem::replace(end, end.saturating_add(length.get() as usize));
        Some(start..*end)
    })
}
