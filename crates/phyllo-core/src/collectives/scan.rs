//! Scans that climb the tree. At each level the sides swap their totals, and the right one puts the left one's before
//! its prefixes.

use std::ops::Range;

use super::Call;
use super::header::{HEADER, Outcome};
use super::job::segment_bytes;
use super::memory::{CHUNK, DATA, Memory, chunks};
use super::reduce::combine;
use super::signature::EXCLUSIVE;
use super::transfer::{Flow, Landing, Transfer};
use super::tree::Level;
use crate::Result;
use phyllo_kernels::reduce::Reduction;
use phyllo_kernels::span::Span;

impl Call {
    pub(super) async fn scan_small(&self, reduction: Reduction, range: Range<usize>) -> Result<Outcome> {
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

    /// For a team that spans hosts.
    pub(super) async fn scan_large(&self, reduction: Reduction, bytes: usize) -> Result<()> {
        let (tree, data) = (&self.team.by_rank, self.buffer(DATA));
        let step = segment_bytes(tree).min(bytes);
        // A node that ends the team is before no other, so nobody needs its total.
        let needs_total = |level: &Level| level.own.end.max(level.other.end) < self.size();
        let spare = match tree.levels.iter().any(needs_total) {
            true => Some([self.scratch(step)?, self.scratch(step)?]),
            false => None,
        };
        for segment in chunks(0..bytes, step) {
            let spare = spare.clone().map(|blocks| blocks.map(|block| Memory::Scratch(block, segment.start)));
            let (mut total, mut has_prefix) = (&data, !self.signature.has(EXCLUSIVE));
            let flows = |pes: &[u32]| Vec::from_iter(pes.iter().map(|&pe| Flow { pe, range: segment.clone() }));
            for level in &tree.levels {
                let (mut sends, mut receives) = (flows(&level.to), flows(&[level.from]));
                if let Some([merged, theirs]) = spare.as_ref().filter(|_| needs_total(level)) {
                    let landing = Landing::Copy;
                    self.transfer(Transfer { source: total, sends, target: theirs, receives, landing, senders: 1 })
                        .await?;
                    let operands = if level.is_left() { [total, theirs] } else { [theirs, total] };
                    self.combine_range(reduction, merged, operands, &segment).await?;
                    total = merged;
                    match (level.is_left(), has_prefix) {
                        (true, _) => {}
                        (false, true) => self.combine_range(reduction, &data, [theirs, &data], &segment).await?,
                        (false, false) => self.copy(theirs, segment.clone(), &data, segment.start).await?,
                    }
                } else {
                    if level.is_left() { &mut receives } else { &mut sends }.clear();
                    let landing = if has_prefix { Landing::Before(reduction) } else { Landing::Copy };
                    self.transfer(Transfer { source: total, sends, target: &data, receives, landing, senders: 1 })
                        .await?;
                }
                has_prefix |= !level.is_left();
            }
            for chunk in chunks(segment.clone(), CHUNK) {
                self.with(&data, &chunk, |prefix| match has_prefix {
                    true => reduction.conclude(prefix, self.team.rank + 1),
                    false => reduction.fill_identity(prefix),
                })?;
                self.pace(chunk.len()).await;
            }
        }
        Ok(())
    }

    async fn combine_range(
        &self,
        reduction: Reduction,
        target: &Memory,
        [left, right]: [&Memory; 2],
        range: &Range<usize>,
    ) -> Result<()> {
        for chunk in chunks(range.clone(), CHUNK) {
            self.with(left, &chunk, |left| {
                self.with(right, &chunk, |right| self.with(target, &chunk, |to| reduction.combine(to, left, right)))
            })?;
            self.pace(chunk.len()).await;
        }
        Ok(())
    }
}
