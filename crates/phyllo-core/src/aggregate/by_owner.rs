//! Sending a batch to the owners of its keys. It takes one pass, and about one frame for each owner and 64 KiB.
//!
//! Each owner gets its entries in the batch's order. Keys may be of any type and length: only the batch reads them.

use std::ops::Range;

use phyllo_kernels::budget::Budget;

use super::budget::blocks;
use super::partitioner::{Bucket, Partitioner};
use crate::Result;
use crate::rma::OnReply;

/// The entries that are routed at once. Their owners and addresses stay in the first-level cache.
const BLOCK: usize = 1024;

/// A container's view of a batch. Entries are known by their positions, from 0.
pub trait Batch {
    /// What routing learns about an entry that its owner needs too, such as an offset or a hash.
    type Address: Copy;
    type Frame;
    /// The most bytes of entries in one frame, or in its reply.
    const FRAME_BYTES: usize;

    fn count(&self) -> usize;
    fn owners(&self) -> usize;
    /// Replaces the contents of both lists with one item for each of the entries.
    fn route(&self, entries: Range<usize>, owners: &mut Vec<u32>, addresses: &mut Vec<Self::Address>) -> Result<()>;
    /// What an entry adds to a frame or to its reply, whichever is more.
    fn entry_bytes(&self, position: usize) -> usize;
    fn encode(&self, owner: usize, addresses: &[Self::Address], positions: &[usize]) -> Result<Self::Frame>;
    /// Whether the entries have results. If not, their positions are not kept while a frame is in flight.
    fn fetches(&self) -> bool;
    /// Stores the results in a reply, which are those of the entries at `positions`.
    fn store_results(&self, positions: &[usize], reply: &[u8]) -> Result<()>;
}

/// The way from this PE to the owners.
#[allow(async_fn_in_trait, reason = "tasks stay on one thread")]
pub trait Sender<'a, Frame> {
    /// Sends a frame, and bounds how many are in flight. `on_reply` may be called after this has returned.
    async fn send(&mut self, owner: usize, frame: Frame, on_reply: OnReply<'a>) -> Result<()>;
    /// Whether all the frames for one owner must go together, as under a lock.
    fn one_owner_at_a_time(&self) -> bool;
    /// If so, this comes before each owner's frames, and says whether there is more than one.
    async fn turn_to(&mut self, owner: usize, several: bool) -> Result<()>;
}

/// Returns when every frame has gone to `sender`, which the caller then flushes.
pub async fn by_owner<'a, B: Batch>(
    batch: &'a B,
    sender: &mut impl Sender<'a, B::Frame>,
    budget: &impl Budget,
) -> Result<()> {
    let (mut partitioner, grouped) = (Partitioner::new(batch.owners(), B::FRAME_BYTES), sender.one_owner_at_a_time());
    let (mut owners, mut addresses) = (Vec::new(), Vec::new());
    for entries in blocks(batch.count(), BLOCK) {
        budget.spend(entries.len()).await;
        batch.route(entries.clone(), &mut owners, &mut addresses)?;
        for (position, (&owner, &address)) in entries.zip(owners.iter().zip(&addresses)) {
            partitioner.push(owner as usize, address, position, batch.entry_bytes(position));
        }
        if !grouped {
            for bucket in partitioner.full.drain(..) {
                send(batch, sender, bucket).await?;
            }
        }
    }
    let mut buckets = partitioner.finish();
    // The sort is stable, so each owner's buckets keep their order.
    buckets.sort_by_key(|bucket| bucket.owner);
    let (mut buckets, mut current) = (buckets.into_iter().peekable(), None);
    while let Some(bucket) = buckets.next() {
        if grouped {
            if current.replace(bucket.owner) != Some(bucket.owner) {
                sender.turn_to(bucket.owner, buckets.peek().is_some_and(|next| next.owner == bucket.owner)).await?;
            }
            budget.spend(bucket.positions.len()).await;
        }
        send(batch, sender, bucket).await?;
    }
    Ok(())
}

async fn send<'a, B: Batch>(
    batch: &'a B,
    sender: &mut impl Sender<'a, B::Frame>,
    bucket: Bucket<B::Address>,
) -> Result<()> {
    let frame = batch.encode(bucket.owner, &bucket.addresses, &bucket.positions)?;
    let positions = if batch.fetches() { bucket.positions } else { Vec::new() };
    sender.send(bucket.owner, frame, Box::new(move |reply| batch.store_results(&positions, &reply))).await
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::collections::HashMap;
    use std::task::{Context, Poll, Waker};

    use proptest::prelude::*;

    use super::*;

    const OWNERS: usize = 3;

    /// Counts words, and fetches each word's previous count: a map's batch, with keys of any length.
    struct Words(Vec<String>, RefCell<Vec<u8>>);

    impl Batch for Words {
        type Address = ();
        type Frame = Vec<String>;
        const FRAME_BYTES: usize = 100;

        fn count(&self) -> usize {
            self.0.len()
        }

        fn owners(&self) -> usize {
            OWNERS
        }

        fn route(&self, entries: Range<usize>, owners: &mut Vec<u32>, addresses: &mut Vec<()>) -> Result<()> {
            *addresses = vec![(); entries.len()];
            *owners =
                self.0[entries].iter().map(|word| word.bytes().map(u32::from).sum::<u32>() % OWNERS as u32).collect();
            Ok(())
        }

        fn entry_bytes(&self, position: usize) -> usize {
            self.0[position].len() + 1
        }

        fn encode(&self, _: usize, _: &[()], positions: &[usize]) -> Result<Vec<String>> {
            Ok(positions.iter().map(|&position| self.0[position].clone()).collect())
        }

        fn fetches(&self) -> bool {
            true
        }

        fn store_results(&self, positions: &[usize], reply: &[u8]) -> Result<()> {
            positions.iter().zip(reply).for_each(|(&position, &count)| self.1.borrow_mut()[position] = count);
            Ok(())
        }
    }

    #[derive(Default)]
    struct Owners {
        counts: [HashMap<String, u8>; OWNERS],
        grouped: bool,
        turns: Vec<usize>,
    }

    fn increment(counts: &mut HashMap<String, u8>, word: String) -> u8 {
        let count = counts.entry(word).or_default();
        std::mem::replace(count, count.wrapping_add(1))
    }

    impl<'a> Sender<'a, Vec<String>> for Owners {
        async fn send(&mut self, owner: usize, words: Vec<String>, on_reply: OnReply<'a>) -> Result<()> {
            assert!(words.len() == 1 || words.iter().map(|word| word.len() + 1).sum::<usize>() <= Words::FRAME_BYTES);
            assert!(!self.grouped || self.turns.last() == Some(&owner));
            on_reply(words.into_iter().map(|word| increment(&mut self.counts[owner], word)).collect())
        }

        fn one_owner_at_a_time(&self) -> bool {
            self.grouped
        }

        async fn turn_to(&mut self, owner: usize, _: bool) -> Result<()> {
            assert!(!self.turns.contains(&owner));
            self.turns.push(owner);
            Ok(())
        }
    }

    struct NeverYields;

    impl Budget for NeverYields {
        async fn spend(&self, _: usize) {}
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 12, ..crate::seeded_cases() })]

        #[test]
        fn string_keys_reach_their_owners_in_order(keys in prop::collection::vec((0..4u8, 0..120usize), 0..2500), grouped: bool) {
            let words: Vec<String> = keys.iter().map(|&(letter, len)| char::from(b'a' + letter).to_string().repeat(len)).collect();
            let mut serial = HashMap::new();
            let expected: Vec<u8> = words.iter().map(|word| increment(&mut serial, word.clone())).collect();
            let (batch, mut owners) = (Words(words, RefCell::new(vec![0; keys.len()])), Owners { grouped, ..Owners::default() });
            let outcome = Box::pin(by_owner(&batch, &mut owners, &NeverYields)).as_mut().poll(&mut Context::from_waker(Waker::noop()));
            prop_assert_eq!(outcome, Poll::Ready(Ok(())));
            prop_assert_eq!(batch.1.take(), expected);
            prop_assert_eq!(owners.counts.iter().map(HashMap::len).sum::<usize>(), serial.len());
        }
    }
}
