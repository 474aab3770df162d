//! The collectives whose members all pass arrays of one length: reductions, scans and `broadcastInto`.

use std::ops::Range;

use super::Call;
use super::bulk::{Job, LINE, Passage, segment_bytes, share};
use super::header::{HEADER, Outcome, append, concatenate, corrupt};
use super::island::Island;
use super::kernel::Reduction;
use super::memory::{DATA, Memory, OUTPUT, chunks, overlap};
use super::registers::SCALAR_BYTES;
use super::signature::{Collective, EXCLUSIVE, SCALAR};
use super::tree::{Level, Tree};
use crate::Result;
use crate::span::Span;

/// The most bytes that travel with the header, within a host and beyond it.
const SMALL_MAPPED: usize = 4 << 10;
const SMALL_REMOTE: usize = 32 << 10;
const SCAN_SEGMENT: usize = 512 << 10;

impl Call {
    #[inline]
    pub(super) fn is_small(&self) -> Result<bool> {
        Ok(self.signature.bytes()? <= if self.team.by_rank.is_one_island() { SMALL_MAPPED } else { SMALL_REMOTE })
    }

    #[inline]
    fn with_data<R>(&self, range: &Range<usize>, user: impl FnOnce(Span<'_>) -> Result<R>) -> Result<R> {
        if self.signature.has(SCALAR) {
            return user(self.runtime.exchange.span().slice(0, SCALAR_BYTES)?.slice(range.start, range.len())?);
        }
        self.with(&Memory::Lent(DATA), range, user)
    }

    #[inline]
    fn message_with(&self, range: &Range<usize>) -> Result<Vec<u8>> {
        let mut message = self.new_message(0);
        self.with_data(range, |data| append(&mut message, data))?;
        Ok(message)
    }

    #[inline]
    pub(super) async fn reduce_small(&self, collective: Collective) -> Result<Outcome> {
        let (all, reduction) = (0..self.signature.bytes()?, self.signature.reduction()?);
        match collective {
            Collective::Scan => return Box::pin(self.scan_segment(reduction, all)).await,
            Collective::BroadcastInto => return Box::pin(self.broadcast_small(all)).await,
            _ => {}
        }
        let mut message = self.message_with(&all)?;
        let merge = |level: &Level, ours: &mut Vec<u8>, theirs: &mut [u8]| combine(reduction, level, ours, theirs);
        let outcome = self.exchange(&self.team.by_rank.levels, &mut message, merge).await?;
        if outcome == Outcome::Done && (collective != Collective::Reduce || self.is_root()) {
            let result = Span::of(&mut message[HEADER..]);
            reduction.conclude(result, self.size())?;
            if collective == Collective::ReduceScatter {
                let block = self.block(self.team.rank, reduction);
                let result = result.slice(block.start, block.len())?;
                self.with(&Memory::Lent(OUTPUT), &(0..block.len()), |output| output.copy_from(result))?;
            } else {
                self.with_data(&all, |data| data.copy_from(result))?;
            }
        }
        self.recycle(message);
        Ok(outcome)
    }

    async fn broadcast_small(&self, all: Range<usize>) -> Result<Outcome> {
        let mut message = if self.is_root() { self.message_with(&all)? } else { self.new_message(0) };
        let outcome = self.exchange(&self.team.by_rank.levels, &mut message, concatenate).await?;
        if outcome == Outcome::Done && !self.is_root() {
            if message.len() != HEADER + all.len() {
                return Err(corrupt(self.team.pes[self.signature.root as usize]));
            }
            self.with_data(&all, |data| data.write(0, &message[HEADER..]))?;
        }
        self.recycle(message);
        Ok(outcome)
    }

    /// Sides swap their totals, and the right one puts the left one's before its prefixes.
    async fn scan_segment(&self, reduction: Reduction, range: Range<usize>) -> Result<Outcome> {
        let mut message = self.message_with(&range)?;
        let mut prefix = (!self.signature.has(EXCLUSIVE)).then(|| message[HEADER..].to_vec());
        let merge = |level: &Level, ours: &mut Vec<u8>, theirs: &mut [u8]| {
            combine(reduction, level, ours, theirs)?;
            let before = Span::of(&mut theirs[HEADER..]);
            match prefix.as_deref_mut().map(Span::of) {
                _ if level.is_left() => {}
                Some(prefix) => reduction.combine(prefix, before, prefix)?,
                None => prefix = Some(before.to_vec()),
            }
            Ok(())
        };
        let outcome = self.exchange(&self.team.by_rank.levels, &mut message, merge).await?;
        if outcome == Outcome::Done {
            self.with_data(&range, |data| match prefix {
                Some(prefix) => data.write(0, &prefix).and_then(|()| reduction.conclude(data, self.team.rank + 1)),
                None => reduction.fill_identity(data),
            })?;
        }
        self.recycle(message);
        Ok(outcome)
    }

    pub(super) async fn reduce_large(&self, collective: Collective) -> Result<Outcome> {
        if self.agree().await? == Outcome::Refused {
            return Ok(Outcome::Refused);
        }
        let (bytes, reduction) = (self.signature.bytes()?, self.signature.reduction()?);
        let ordered = collective == Collective::Scan || (reduction.rounds() && collective != Collective::BroadcastInto);
        let tree = if ordered { &self.team.by_rank } else { self.by_host() };
        let root = || tree.place_of(self.signature.root as usize);
        let job = match collective {
            Collective::ReduceScatter => return self.reduce_scatter(tree, reduction).await.map(|()| Outcome::Done),
            Collective::Scan if !tree.is_one_island() => {
                for segment in chunks(0..bytes, SCAN_SEGMENT) {
                    self.scan_segment(reduction, segment).await?;
                    self.pace(4 * SCAN_SEGMENT).await;
                }
                return Ok(Outcome::Done);
            }
            Collective::Scan => Job::Scan(reduction, self.signature.has(EXCLUSIVE)),
            Collective::BroadcastInto => Job::Spread(vec![(root(), 0..bytes)]),
            Collective::Reduce => Job::Reduce(reduction, Some(root())),
            _ => Job::Reduce(reduction, None),
        };
        self.bulk(tree, &job, self.buffer(DATA), bytes).await.map(|()| Outcome::Done)
    }

    /// The bytes of a member's block. Lengths differ by at most one element, and the longer come first.
    fn block(&self, rank: usize, reduction: Reduction) -> Range<usize> {
        let (length, size) = (self.signature.length as usize, self.size());
        let start = |rank: usize| (rank * (length / size) + rank.min(length % size)) * reduction.dtype.width();
        start(rank)..start(rank + 1)
    }

    /// A segment is made of one strip from each block, laid out so that each member's share is its own strip.
    async fn reduce_scatter(&self, tree: &Tree, reduction: Reduction) -> Result<()> {
        let (size, longest) = (self.size(), self.block(0, reduction).len());
        let width = (segment_bytes(tree) / size / LINE).clamp(1, longest.div_ceil(LINE)) * LINE;
        let (segment, data, output) = (0..width * size, self.buffer(DATA), Memory::Lent(OUTPUT));
        let top = tree.upper_levels().next_back();
        let owners = top.map_or_else(|| (0..size).collect(), |(_, top)| top.merged.clone());
        let index = owners.iter().position(|&place| place == tree.place).expect("this PE owns a share");
        let mut scratch = None;
        let mut island = if top.is_some() {
            let strips = Memory::Scratch(self.scratch(segment.end)?, 0);
            let alone = tree.island.len() == 1;
            scratch = Some(if alone { strips.clone() } else { Memory::Scratch(self.scratch(segment.end)?, 0) });
            Island::gather(self, tree, strips, 0).await?
        } else {
            Island::gather(self, tree, data.clone(), segment.end).await?
        };
        let staging = island.staging.clone().map(|block| Memory::Scratch(block, 0));
        let staging = if top.is_some() { Some(island.data.clone()) } else { staging };
        let in_step = top.is_some() || island.any_staged();
        for done in (0..longest).step_by(width) {
            let strip = |place: usize| {
                let block = self.block(tree.ranks[place], reduction);
                overlap(&block, &(block.start + done..block.start + done + width))
            };
            for (position, &place) in owners.iter().enumerate().filter(|&(at, _)| top.is_some() || at != index) {
                if let Some(staging) = &staging {
                    self.copy(&data, strip(place), staging, position * width).await?;
                }
            }
            if in_step {
                island.meet().await?;
            }
            let (own, at) = (strip(tree.place), index * width);
            let result = done..done + own.len();
            if let Some(work) = &scratch {
                if island.len() > 1 {
                    let slice = share(&segment, island.index(), island.len());
                    island.reduce_into(&segment, slice, reduction, work).await?;
                }
                let job = Job::Reduce(reduction, None);
                Passage { call: self, tree, job: &job, segment: &segment, work }.climb().await?;
                self.with(work, &(at..at + own.len()), |result| reduction.conclude(result, size))?;
                self.copy(work, at..at + own.len(), &output, done).await?;
            } else if !own.is_empty() {
                island.with_views(&own, at, |views| {
                    self.with(&output, &result, |result| views.reduce(reduction, &[result], Some(size)))
                })?;
                self.pace(segment.end).await;
            }
            if in_step || done + width >= longest {
                island.meet().await?;
            }
        }
        Ok(())
    }
}

/// Both sides put the left one first, so they get the same bits.
#[inline]
fn combine(reduction: Reduction, level: &Level, ours: &mut [u8], theirs: &[u8]) -> Result<()> {
    reduction.absorb(Span::of(&mut ours[HEADER..]), &theirs[HEADER..], level.is_left())
}
