//! Large data, one segment at a time. Going up the tree, each member ends with a share of the result (a
//! reduce-scatter). Coming down, the shares go to all who want them (an allgather).

use std::ops::Range;

use super::Call;
use super::island::{Island, Views};
use super::kernel::Reduction;
use super::memory::{Memory, chunks, overlap};
use super::transfer::{Flow, Landing, Transfer};
use super::tree::{Level, Owners, Tree};
use crate::Result;

/// Shares start on cache lines, which suits every element type too.
pub const LINE: usize = 64;

/// Members are given by their places.
pub enum Job {
    /// The result goes to one member, or to all.
    Reduce(Reduction, Option<usize>),
    /// Only for a team that is one island. The flag makes it exclusive.
    Scan(Reduction, bool),
    /// Each range goes from the member that holds it to all others. The ranges cover the data, in order.
    Spread(Vec<(usize, Range<usize>)>),
}

impl Job {
    /// The parts of a segment that the members of a node have something for, or with `held` false, have not.
    fn ranges(&self, segment: &Range<usize>, node: &Range<usize>, held: bool) -> Vec<Range<usize>> {
        let Job::Spread(holders) = self else { return Vec::from_iter(held.then(|| segment.clone())) };
        let mut ranges: Vec<Range<usize>> = Vec::new();
        for (_, range) in within(holders, segment).filter(|(place, _)| node.contains(place) == held) {
            match ranges.last_mut() {
                Some(last) if last.end == range.start => last.end = range.end,
                _ => ranges.push(range),
            }
        }
        ranges
    }

    fn held(&self, segment: &Range<usize>, node: &Range<usize>) -> Vec<Range<usize>> {
        self.ranges(segment, node, true)
    }

    fn wanted(&self, segment: &Range<usize>, node: &Range<usize>) -> Vec<Range<usize>> {
        match self {
            Job::Reduce(_, Some(root)) if !node.contains(root) => Vec::new(),
            Job::Reduce(..) | Job::Scan(..) => vec![segment.clone()],
            Job::Spread(_) => self.ranges(segment, node, false),
        }
    }
}

fn within(holders: &[(usize, Range<usize>)], part: &Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
    let first = holders.partition_point(|(_, range)| range.end <= part.start);
    let touching = holders[first..].iter().take_while(|(_, range)| range.start < part.end);
    touching.map(|(place, range)| (*place, overlap(range, part))).filter(|(_, range)| !range.is_empty())
}

/// One of `count` nearly equal parts of a segment.
pub fn share(segment: &Range<usize>, index: usize, count: usize) -> Range<usize> {
    let border = |index| segment.end.min(segment.start + segment.len().div_ceil(LINE) * index / count * LINE);
    border(index)..border(index + 1)
}

/// Within a host a segment stays in the caches; between hosts it has to outweigh the network's latency.
pub fn segment_bytes(tree: &Tree) -> usize {
    let size = tree.pes.len();
    if tree.is_one_island() { (size << 17).min(4 << 20) } else { (size << 15).clamp(4 << 20, 16 << 20) }
}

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
            self.transfer(sends, receives, self.landing(level), owners).await?;
        }
        Ok(())
    }

    async fn descend(&self) -> Result<()> {
        for (level, owners) in self.tree.upper_levels().rev() {
            let (old, new) = (self.own_share(&owners.merged), self.own_share(&owners.own));
            let [ours, theirs] = [&level.own, &level.other].map(|side| self.job.wanted(self.segment, side));
            let mut sends = self.flows(&owners.other, &level.other, &old, &theirs);
            sends.extend(self.flows(&owners.own, &level.own, &old, &ours));
            let receives = self.flows(&owners.merged, &(0..usize::MAX), &new, &ours);
            self.transfer(sends, receives, Landing::Copy, owners).await?;
        }
        Ok(())
    }

    fn landing(&self, level: &Level) -> Landing {
        match *self.job {
            Job::Reduce(reduction, _) if level.is_left() => Landing::After(reduction),
            Job::Reduce(reduction, _) => Landing::Before(reduction),
            _ => Landing::Copy,
        }
    }

    fn own_share(&self, owners: &[usize]) -> Range<usize> {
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
                flows.extend(parts.iter().map(|part| Flow::new(self.tree.pes[place], overlap(&common, part))));
            }
        }
        flows
    }

    async fn transfer(&self, sends: Vec<Flow>, receives: Vec<Flow>, landing: Landing, owners: &Owners) -> Result<()> {
        let senders = owners.merged.len().div_ceil(owners.own.len().min(owners.other.len()));
        self.call.transfer(Transfer { source: self.work, sends, target: self.work, receives, landing, senders }).await
    }
}

impl Call {
    /// Works in place on the first `bytes` of `data`.
    pub(super) async fn bulk(&self, tree: &Tree, job: &Job, data: Memory, bytes: usize) -> Result<()> {
        let mut step = segment_bytes(tree).min(bytes).max(1);
        let mut island = Island::gather(self, tree, data.clone(), step).await?;
        let staged = island.any_staged();
        if tree.is_one_island() && !staged {
            step = bytes.max(1);
        }
        // Shares pass through memory that neighbours are reading, or that must stay as it is, so they get their own.
        let in_place = tree.is_one_island() || (island.len() == 1 && !matches!(job, Job::Reduce(_, Some(_))));
        let scratch = (!in_place).then(|| self.scratch(step)).transpose()?;
        let own = tree.place..tree.place + 1;
        for segment in chunks(0..bytes, step) {
            let slice = share(&segment, island.index(), island.len());
            let staging = island.staging.clone().map(|block| Memory::Scratch(block, segment.start));
            if let Some(staging) = &staging {
                self.copy_around(&data, staging, job.held(&segment, &own), &segment, &slice).await?;
            }
            if segment.start > 0 && !tree.is_one_island() && !matches!(job, Job::Reduce(_, None)) {
                // Nothing else keeps a member that only sends from running ahead.
                self.meet(&tree.levels).await?;
            } else if staged {
                island.meet().await?;
            }
            if tree.is_one_island() {
                self.finish_slice(&mut island, job, &segment, slice.clone()).await?;
            } else {
                let work = scratch.clone().map_or(data.clone(), |block| Memory::Scratch(block, segment.start));
                let passage = Passage { call: self, tree, job, segment: &segment, work: &work };
                self.cross_hosts(&passage, (!in_place).then_some(&mut island), slice.clone()).await?;
            }
            island.meet().await?;
            if let Some(staging) = &staging {
                self.copy_around(staging, &data, job.wanted(&segment, &own), &segment, &slice).await?;
            }
        }
        Ok(())
    }

    /// Copies `ranges` but for this member's own slice, which it handles in place.
    async fn copy_around(
        &self,
        source: &Memory,
        target: &Memory,
        ranges: Vec<Range<usize>>,
        segment: &Range<usize>,
        slice: &Range<usize>,
    ) -> Result<()> {
        for range in &ranges {
            for part in [segment.start..slice.start, slice.end..segment.end].map(|side| overlap(range, &side)) {
                self.copy(source, part.clone(), target, part.start).await?;
            }
        }
        Ok(())
    }

    /// Where the team is one island, results go straight to the members.
    async fn finish_slice(
        &self,
        island: &mut Island<'_>,
        job: &Job,
        segment: &Range<usize>,
        slice: Range<usize>,
    ) -> Result<()> {
        let index = island.index();
        let finish = |views: &mut Views<'_>, chunk: &Range<usize>| match *job {
            Job::Reduce(reduction, root) => {
                let mut targets = root.map_or_else(|| views.members.clone(), |root| vec![views.members[root]]);
                targets.rotate_left(if root.is_some() { 0 } else { index });
                views.reduce(reduction, &targets, Some(self.size()))
            }
            Job::Scan(reduction, exclusive) => views.scan(reduction, exclusive),
            Job::Spread(ref holders) => within(holders, chunk).try_for_each(|(holder, range)| {
                let part = |member: usize| views.members[member].slice(range.start - chunk.start, range.len());
                let mut others = (0..views.members.len()).filter(|&member| member != holder);
                others.try_for_each(|member| part(member)?.copy_from(part(holder)?))
            }),
        };
        island.work_on(segment, slice, finish).await
    }

    /// Without an island, the work is done in the data itself.
    async fn cross_hosts(
        &self,
        passage: &Passage<'_>,
        mut island: Option<&mut Island<'_>>,
        slice: Range<usize>,
    ) -> Result<()> {
        let &Passage { tree, job, segment, work, .. } = passage;
        if let Some(island) = &mut island {
            let collect = |views: &mut Views<'_>, chunk: &Range<usize>| match *job {
                Job::Reduce(reduction, _) | Job::Scan(reduction, _) => {
                    self.with(work, chunk, |target| views.reduce(reduction, &[target], None))
                }
                Job::Spread(ref holders) => {
                    let mut near = within(holders, chunk).filter(|(holder, _)| tree.island.contains(holder));
                    near.try_for_each(|(holder, range)| {
                        let source = views.members[holder - tree.island.start];
                        self.with(work, &range, |to| to.copy_from(source.slice(range.start - chunk.start, to.len())?))
                    })
                }
            };
            island.work_on(segment, slice.clone(), collect).await?;
        }
        passage.climb().await?;
        if let (Job::Reduce(reduction, _), Some((_, top))) = (job, tree.upper_levels().next_back()) {
            self.with(work, &passage.own_share(&top.merged), |result| reduction.conclude(result, self.size()))?;
        }
        passage.descend().await?;
        let Some(island) = island else { return Ok(()) };
        let hand_out = |views: &mut Views<'_>, chunk: &Range<usize>| {
            for (place, member) in tree.island.clone().zip(&views.members) {
                for range in job.wanted(chunk, &(place..place + 1)) {
                    let target = member.slice(range.start - chunk.start, range.len())?;
                    self.with(work, &range, |result| target.copy_from(result))?;
                }
            }
            Ok(())
        };
        island.work_on(segment, slice, hand_out).await
    }
}
