//! A large reduction whose result stays in blocks, one for each member.

use std::ops::Range;

use super::Call;
use super::island::Island;
use super::job::{Job, LINE, segment_bytes, share};
use super::memory::{DATA, Memory, OUTPUT, overlap};
use super::passage::Passage;
use super::tree::Tree;
use crate::Result;
use phyllo_kernels::reduce::Reduction;

impl Call {
    /// The bytes of a member's block. Lengths differ by at most one element, and the longer come first.
    pub(super) fn block(&self, rank: usize, reduction: Reduction) -> Range<usize> {
        let (length, size) = (self.signature.length as usize, self.size());
        let start = |rank: usize| (rank * (length / size) + rank.min(length % size)) * reduction.dtype.width();
        start(rank)..start(rank + 1)
    }

    /// A segment is made of one strip from each block, laid out so that each member's share is its own strip.
    pub(super) async fn reduce_scatter(&self, tree: &Tree, reduction: Reduction) -> Result<()> {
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
