//! The later steps of the collectives in `parts`, which move what was too large for the first.

use std::ops::Range;

use super::Call;
use super::header::Outcome;
use super::job::Job;
use super::memory::{DATA, Memory, OUTPUT};
use super::parts::{EVERYONE, laid_out};
use super::registers::Registers;
use super::signature::Collective;
use super::transfer::{Flow, Landing, Transfer};
use crate::{Result, bail};

/// Up to this size, a team without islands sends large parts from each member straight to each.
const DIRECT_SIZE: usize = 8;

impl Call {
    pub(super) async fn deliver_parts(&self, collective: Collective) -> Result<Outcome> {
        self.begin_run();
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
            others.map(|other| Flow { pe: self.team.pes[other], range: ranges[other].clone() }).collect()
        };
        let (sends, receives, landing) = (flows(&outgoing), flows(&incoming), Landing::Copy);
        let transfer = Transfer { source: &source, sends, target: &target, receives, landing, senders: size };
        self.transfer_and_copy(transfer, outgoing[rank].clone(), incoming[rank].start).await.map(|()| Outcome::Done)
    }

    /// Sends all of the data to the member some distance ahead, and fills the output from the one as far behind.
    pub(super) async fn swap_with_pair(&self) -> Result<()> {
        self.begin_run();
        let (rank, size, distance) = (self.team.rank, self.size(), self.signature.root as usize);
        let flow = |other: usize, range| vec![Flow { pe: self.team.pes[other % size], range }];
        let (sent, received) = self.with_lengths(|outgoing, incoming| Ok((outgoing[0].get(), incoming[0].get())))?;
        let (sends, receives) =
            (flow(rank + distance, 0..sent as usize), flow(rank + size - distance, 0..received as usize));
        let (source, target, landing) = (&self.buffer(DATA), &Memory::Lent(OUTPUT), Landing::Copy);
        self.transfer(Transfer { source, sends, target, receives, landing, senders: size }).await?;
        self.reclaim_memory();
        Registers::of(&self.comm).set_outcome(Outcome::Done);
        Ok(())
    }

    /// Whether the tree is worth its copies: it sends to each host once, and in few rounds.
    fn spreads(&self, collective: Collective) -> bool {
        match collective {
            Collective::Broadcast => true,
            Collective::Allgather if !self.team.direct_allgather.get() => {
                let tree = self.by_host();
                !tree.is_one_island() && (self.size() > DIRECT_SIZE || tree.has_local_peers())
            }
            _ => false,
        }
    }
}
