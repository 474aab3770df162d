//! The collectives whose members all pass arrays of one length: reductions, scans and `broadcastInto`.

use std::ops::Range;

use super::Call;
use super::header::{HEADER, Outcome, append, concatenate, corrupt};
use super::job::Job;
use super::memory::{DATA, Memory, OUTPUT};
use super::registers::SCALAR_BYTES;
use super::signature::{Collective, EXCLUSIVE, SCALAR};
use super::tree::Level;
use crate::Result;
use crate::transport::MAX_BODY;
use phyllo_kernels::reduce::Reduction;
use phyllo_kernels::span::Span;

/// The most bytes that travel with the header, within a host and beyond it.
const SMALL_MAPPED: usize = 4 << 10;
const SMALL_REMOTE: usize = 32 << 10;
/// In a team this small, a frame at each level is still quicker than the rounds that large data takes.
const FEW_MEMBERS: usize = 4;

impl Call {
    #[inline]
    pub(super) fn is_small(&self) -> Result<bool> {
        let most = match self.size() {
            _ if self.team.by_rank.is_one_island() => SMALL_MAPPED,
            ..=FEW_MEMBERS => MAX_BODY,
            _ => SMALL_REMOTE,
        };
        Ok(self.signature.bytes()? <= most)
    }

    #[inline]
    pub(super) fn with_data<R>(&self, range: &Range<usize>, user: impl FnOnce(Span<'_>) -> Result<R>) -> Result<R> {
        if self.signature.has(SCALAR) {
            return user(self.comm.exchange.get().slice(0, SCALAR_BYTES)?.slice(range.start, range.len())?);
        }
        self.with(&Memory::Lent(DATA), range, user)
    }

    #[inline]
    pub(super) fn message_with(&self, range: &Range<usize>) -> Result<Vec<u8>> {
        let mut message = self.new_message(0);
        self.with_data(range, |data| append(&mut message, data))?;
        Ok(message)
    }

    #[inline]
    pub(super) async fn reduce_small(&self, collective: Collective) -> Result<Outcome> {
        let (all, reduction) = (0..self.signature.bytes()?, self.signature.reduction()?);
        match collective {
            Collective::Scan => return Box::pin(self.scan_small(reduction, all)).await,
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

    pub(super) async fn reduce_large(&self, collective: Collective) -> Result<Outcome> {
        self.begin_run();
        if self.agree().await? == Outcome::Refused {
            return Ok(Outcome::Refused);
        }
        let (bytes, reduction) = (self.signature.bytes()?, self.signature.reduction()?);
        let ordered = collective == Collective::Scan || (reduction.rounds() && collective != Collective::BroadcastInto);
        let hostless = self.team.allreduce_tree.borrow().clone().filter(|_| collective == Collective::Allreduce);
        let tree = hostless.as_deref().unwrap_or_else(|| if ordered { &self.team.by_rank } else { self.by_host() });
        let root = || tree.place_of(self.signature.root as usize);
        let job = match collective {
            Collective::ReduceScatter => return self.reduce_scatter(tree, reduction).await.map(|()| Outcome::Done),
            Collective::Scan if !tree.is_one_island() => {
                return self.scan_large(reduction, bytes).await.map(|()| Outcome::Done);
            }
            Collective::Scan => Job::Scan(reduction, self.signature.has(EXCLUSIVE)),
            Collective::BroadcastInto => Job::Spread(vec![(root(), 0..bytes)]),
            Collective::Reduce => Job::Reduce(reduction, Some(root())),
            _ => Job::Reduce(reduction, None),
        };
        self.bulk(tree, &job, self.buffer(DATA), bytes).await.map(|()| Outcome::Done)
    }
}

/// Both sides put the left one first, so they get the same bits.
#[inline]
pub fn combine(reduction: Reduction, level: &Level, ours: &mut [u8], theirs: &[u8]) -> Result<()> {
    reduction.absorb(Span::of(&mut ours[HEADER..]), &theirs[HEADER..], level.is_left())
}
