//! Large data, one segment at a time: first within each island, then between them (`passage`), then within again.

use std::ops::Range;

use super::Call;
use super::island::{Island, Views};
use super::job::{Job, segment_bytes, share, within};
use super::memory::{Memory, chunks, overlap};
use super::passage::Passage;
use super::transfer::{Flow, Landing, Transfer};
use super::tree::Tree;
use crate::Result;

impl Call {
    /// Works in place on the first `bytes` of `data`.
    pub(super) async fn bulk(&self, tree: &Tree, job: &Job, data: Memory, bytes: usize) -> Result<()> {
        let mut step = segment_bytes(tree).min(bytes).max(1);
        let mut island = Island::gather(self, tree, data.clone(), step).await?;
        let staged = island.any_staged();
        if tree.is_one_island() {
            match job {
                Job::Spread(holders) if staged => return self.spread_directly(tree, holders, &data).await,
                _ if staged => {}
                _ => step = bytes.max(1),
            }
        }
        // Shares pass through memory that local peers are reading, or that must stay as it is, so they get their own.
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

    /// Readers copy one piece while its holder shelves the next, where staging would have them take turns.
    async fn spread_directly(&self, tree: &Tree, holders: &[(usize, Range<usize>)], data: &Memory) -> Result<()> {
        let (mut sends, mut receives) = (Vec::new(), Vec::new());
        for (holder, range) in holders {
            let flow = |place: usize| Flow { pe: tree.pes[place], range: range.clone() };
            if *holder == tree.place {
                sends.extend((0..self.size()).filter(|place| place != holder).map(flow));
            } else {
                receives.push(flow(*holder));
            }
        }
        let (landing, senders) = (Landing::Copy, self.size());
        self.transfer(Transfer { source: data, sends, target: data, receives, landing, senders }).await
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
