//! Going up the tree, each member ends with a share of a segment's result (a reduce-scatter). Coming down, the shares go
//! to all who want them (an allgather).

use std::ops::Range;

use super::Call;
use super::job::{Job, LINE, share};
use super::memory::{Memory, overlap};
use super::transfer::{Flow, Landing, Transfer};
use super::tree::{Level, Owners, Tree};
use crate::Result;

/// One segment's way through the levels above the islands.
pub struct Passage<'a> {
    pub call: &'a Call,
    pub tree: &'a Tree,
    pub job: &'a Job,
    pub segment: &'a Range<usize>,
    /// Holds this member's share at each level.
    pub work: &'a Memory,
}

impl Passage<'_> {
    pub async fn climb(&self) -> Result<()> {
        for (level, owners) in self.tree.upper_levels() {
            let (old, new) = (self.own_share(&owners.own), self.own_share(&owners.merged));
            let [ours, theirs] = [&level.own, &level.other].map(|side| self.job.held(self.segment, side));
            // Where the sides differ in size, shares shift within a side before they meet the other's.
            let sends = self.flows(&owners.merged, &level.own, &old, &ours);
            self.transfer(sends, self.flows(&owners.own, &level.own, &new, &ours), Landing::Copy, owners).await?;
            let sends = self.flows(&owners.merged, &level.other, &old, &ours);
            let receives = self.flows(&owners.other, &level.other, &new, &theirs);
            self.call.echo.switch(owners.merged.len() == self.tree.pes.len() && self.echoes());
            self.transfer(sends, receives, self.landing(level), owners).await?;
        }
        Ok(())
    }

    pub async fn descend(&self) -> Result<()> {
        for (level, owners) in self.tree.upper_levels().rev() {
            let (old, new) = (self.own_share(&owners.merged), self.own_share(&owners.own));
            let [ours, theirs] = [&level.own, &level.other].map(|side| self.job.wanted(self.segment, side));
            let mut sends = self.flows(&owners.other, &level.other, &old, &theirs);
            sends.extend(self.flows(&owners.own, &level.own, &old, &ours));
            let receives = self.flows(&owners.merged, &(0..usize::MAX), &new, &ours);
            self.transfer(sends, receives, Landing::Copy, owners).await?;
        }
        self.call.echo.switch(false);
        Ok(())
    }

    /// Heap memory is sent from where it is, and a mean is not final when it is combined.
    fn echoes(&self) -> bool {
        matches!((self.job, self.work), (Job::Reduce(reduction, _), Memory::Lent(_)) if !reduction.has_conclusion())
    }

    fn landing(&self, level: &Level) -> Landing {
        match *self.job {
            Job::Reduce(reduction, _) if level.is_left() => Landing::After(reduction),
            Job::Reduce(reduction, _) => Landing::Before(reduction),
            _ => Landing::Copy,
        }
    }

    pub fn own_share(&self, owners: &[usize]) -> Range<usize> {
        let index = owners.iter().position(|&place| place == self.tree.place).expect("this PE owns a share");
        share(self.segment, index, owners.len())
    }

    /// What the other `owners` on one `side` have in common with `range`, as far as it lies in `parts`.
    fn flows(&self, owners: &[usize], side: &Range<usize>, range: &Range<usize>, parts: &[Range<usize>]) -> Vec<Flow> {
        let first = (range.start - self.segment.start) / LINE * owners.len() / self.segment.len().div_ceil(LINE);
        let shares = (first..owners.len()).map(|index| (owners[index], share(self.segment, index, owners.len())));
        let mut flows = Vec::new();
        for (place, theirs) in shares.take_while(|(_, theirs)| theirs.start < range.end) {
            if place != self.tree.place && side.contains(&place) {
                let common = overlap(&theirs, range);
                flows.extend(parts.iter().map(|part| Flow { pe: self.tree.pes[place], range: overlap(&common, part) }));
            }
        }
        flows
    }

    async fn transfer(&self, sends: Vec<Flow>, receives: Vec<Flow>, landing: Landing, owners: &Owners) -> Result<()> {
        let senders = owners.merged.len().div_ceil(owners.own.len().min(owners.other.len()));
        self.call.transfer(Transfer { source: self.work, sends, target: self.work, receives, landing, senders }).await
    }
}
