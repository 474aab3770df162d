//! The collectives whose members send parts of any length. The first step tells everyone the lengths, and brings
//! the parts too if all are small. If not, JavaScript makes room and a second step moves them.

use std::cell::Cell;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::Call;
use super::bulk::Job;
use super::header::{HEADER, Outcome, append, concatenate, corrupt};
use super::memory::{DATA, LENGTHS, Memory, OUTPUT};
use super::registers::Registers;
use super::signature::{Collective, LARGE};
use super::transfer::{Flow, Landing, Transfer};
use crate::{Result, bail};

/// Up to this size, a team's members all get every part, which saves the rounds that routing takes.
const UNROUTED_SIZE: usize = 4;
/// Up to this size, a team without islands sends large parts from each member straight to each.
const DIRECT_SIZE: usize = 8;
const EVERYONE: u32 = u32::MAX;
/// Set in a label's length if the part follows it.
const ENCLOSED: u64 = 1 << 63;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Label {
    source: u32,
    target: u32,
    length: u64,
}

/// Calls `user` with each part's label, and with its bytes from the label on.
fn each_part(mut bytes: &[u8], from: u32, mut user: impl FnMut(Label, &[u8]) -> Result<()>) -> Result<()> {
    while !bytes.is_empty() {
        let label: Label = bytemuck::pod_read_unaligned(bytes.get(..size_of::<Label>()).ok_or_else(|| corrupt(from))?);
        let enclosed = if label.length & ENCLOSED != 0 { (label.length & !ENCLOSED) as usize } else { 0 };
        let (part, rest) = bytes.split_at_checked(size_of::<Label>() + enclosed).ok_or_else(|| corrupt(from))?;
        user(label, part)?;
        bytes = rest;
    }
    Ok(())
}

impl Call {
    fn with_lengths<R>(&self, user: impl FnOnce(&[Cell<f64>], &[Cell<f64>]) -> Result<R>) -> Result<R> {
        self.with(&Memory::Lent(LENGTHS), &(0..16 * self.size()), |table| {
            let (outgoing, incoming) = table.cells()?.split_at(self.size());
            user(outgoing, incoming)
        })
    }

    /// Calls `user` with the target and the range of each of this member's parts. A single part has the first length.
    fn each_outgoing(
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
        let room = self.runtime.with_buffers(|buffers| buffers[OUTPUT].len());
        let limit = if collective == Collective::Broadcast { room } else { room / self.size() };
        let mut large = false;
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
        let routed = matches!(collective, Collective::Scatter | Collective::Alltoall) && self.size() > UNROUTED_SIZE;
        let held = if routed { message.split_off(HEADER) } else { Vec::new() };
        let outcome = self.exchange(&self.team.by_rank.levels, &mut message, concatenate).await?;
        if outcome != Outcome::Refused {
            let arrived = if routed { &self.route(held).await?[..] } else { &message[HEADER..] };
            self.unpack(arrived, outcome == Outcome::Done)?;
        }
        self.recycle(message);
        Ok(outcome)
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
        let from = self.team.by_rank.levels.last().map_or(self.runtime.host.pe, |level| level.from);
        let is_ours = |label: Label| label.target == EVERYONE || label.target as usize == self.team.rank;
        self.with_lengths(|_, incoming| {
            incoming.iter().for_each(|length| length.set(0.0));
            each_part(parts, from, |label, _| {
                let length = incoming.get(label.source as usize).ok_or_else(|| corrupt(from))?;
                if is_ours(label) {
                    length.set((label.length & !ENCLOSED) as f64);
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

    pub(super) async fn deliver_parts(&self, collective: Collective) -> Result<Outcome> {
        if self.agree().await? == Outcome::Refused {
            return Ok(Outcome::Refused);
        }
        let (rank, size) = (self.team.rank, self.size());
        let incoming: Vec<_> = self.with_lengths(|_, incoming| Ok(laid_out(incoming).collect()))?;
        let mut outgoing = vec![0..0; size];
        self.each_outgoing(collective, |target, range| {
            match target {
                EVERYONE => outgoing.fill(range),
                _ => outgoing[target as usize] = range,
            }
            Ok(())
        })?;
        if outgoing[rank].len() != incoming[rank].len() {
            bail!(Runtime, "the lengths of a collective's parts changed between its steps");
        }
        let (source, target) = (self.buffer(DATA), self.buffer(OUTPUT));
        // The root of a broadcast keeps its source, and needs no copy of it.
        let source_only = collective == Collective::Broadcast && self.is_root();
        if self.spreads(collective) {
            let tree = self.by_host();
            let mut holders: Vec<_> = incoming.iter().map(|range| (0, range.clone())).collect();
            tree.ranks.iter().enumerate().for_each(|(place, &rank)| holders[rank].0 = place);
            if !source_only {
                self.copy(&source, outgoing[rank].clone(), &target, incoming[rank].start).await?;
            }
            let data = if source_only { source } else { target };
            return self.bulk(tree, &Job::Spread(holders), data, incoming[size - 1].end).await.map(|()| Outcome::Done);
        }
        // Each member starts with a different one, so that none is swamped.
        let flows = |ranges: &[Range<usize>]| {
            let others = (1..size).map(|distance| (rank + distance) % size);
            others.map(|other| Flow::new(self.team.pes[other], ranges[other].clone())).collect()
        };
        let (sends, receives, landing) = (flows(&outgoing), flows(&incoming), Landing::Copy);
        self.transfer(Transfer { source: &source, sends, target: &target, receives, landing, senders: size }).await?;
        self.copy(&source, outgoing[rank].clone(), &target, incoming[rank].start).await.map(|()| Outcome::Done)
    }

    /// Sends all of the data to the member some distance ahead, and fills the output from the one as far behind.
    pub(super) async fn swap_with_pair(&self) -> Result<()> {
        let (rank, size, distance) = (self.team.rank, self.size(), self.signature.root as usize);
        let flow = |other: usize, range| vec![Flow::new(self.team.pes[other % size], range)];
        let (sent, received) = self.with_lengths(|outgoing, incoming| Ok((outgoing[0].get(), incoming[0].get())))?;
        let (sends, receives) =
            (flow(rank + distance, 0..sent as usize), flow(rank + size - distance, 0..received as usize));
        let (source, target, landing) = (&self.buffer(DATA), &Memory::Lent(OUTPUT), Landing::Copy);
        self.transfer(Transfer { source, sends, target, receives, landing, senders: size }).await?;
        self.reclaim_memory();
        Registers::of(&self.runtime).set_outcome(Outcome::Done);
        Ok(())
    }

    /// Whether the tree is worth its copies: it sends to each host once, and in few rounds.
    fn spreads(&self, collective: Collective) -> bool {
        match collective {
            Collective::Broadcast => true,
            Collective::Allgather => {
                let tree = self.by_host();
                !tree.is_one_island() && (self.size() > DIRECT_SIZE || tree.has_neighbours())
            }
            _ => false,
        }
    }
}

/// Parts of these lengths, one after the other.
fn laid_out(lengths: &[Cell<f64>]) -> impl Iterator<Item = Range<usize>> {
    lengths.iter().scan(0, |end: &mut usize, length| {
        let start = std::mem::replace(end, end.saturating_add(length.get() as usize));
        Some(start..*end)
    })
}
