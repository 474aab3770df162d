//! The shared-memory barrier: a centralized counter barrier that also reduces two numbers. It takes one atomic add
//! and P reads, and no frame. A native call would cost a quarter of its time, so `src/collectives/shm-barrier.ts`
//! runs it. This file has its layout, the table that gives teams their memory, and a loom model of its protocol.

use std::mem::offset_of;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use phyllo_kernels::span::Span;

use crate::Result;

pub const MOST_MEMBERS: usize = 16;

/// One member's contribution.
#[repr(C)]
struct Entry {
    /// The code of the member's signature.
    code: u32,
    values: [f64; 2],
}

/// A barrier has two of these, used in turn, so that nobody overwrites an entry that another is still reading.
/// The count and the entries of two members share a cache line, which then changes hands as seldom as it can.
#[repr(C, align(256))]
struct Phase {
    /// How many members have arrived in all uses of the phase. It wraps.
    count: u32,
    /// The sequence number of the latest collective in which a member withdrew. It only spares the others their wait.
    withdrawn: u32,
    entries: [Entry; MOST_MEMBERS],
}

const BARRIER_BYTES: usize = 2 * size_of::<Phase>();

phyllo_kernels::typescript_constants!(
    "shm-barrier",
    MOST_MEMBERS,
    PHASE_BYTES = size_of::<Phase>(),
    COUNT_AT = offset_of!(Phase, count),
    WITHDRAWN_AT = offset_of!(Phase, withdrawn),
    ENTRIES_AT = offset_of!(Phase, entries),
    ENTRY_BYTES = size_of::<Entry>(),
    CODE_AT = offset_of!(Entry, code),
    VALUES_AT = offset_of!(Entry, values)
);

/// The barriers of the teams whose first member a PE is. The first `BARRIER_BYTES` of the memory say, for each of
/// the others, whose it is and how many members still hold it.
pub struct Table<'a> {
    memory: Span<'a>,
    contexts: &'a [AtomicU64],
    holders: &'a [AtomicU32],
}

impl<'a> Table<'a> {
    pub fn new(memory: Span<'a>) -> Result<Table<'a>> {
        let (count, index) = (memory.len() / BARRIER_BYTES - 1, memory.slice(0, BARRIER_BYTES)?);
        let (contexts, holders) = (index.slice(0, 8 * count)?.atoms()?, index.slice(8 * count, 4 * count)?.atoms()?);
        Ok(Table { memory, contexts, holders })
    }

    fn barrier(&self, slot: usize) -> Result<Span<'a>> {
        self.memory.slice((slot + 1) * BARRIER_BYTES, BARRIER_BYTES)
    }

    fn slot_of(&self, context: u64) -> Option<usize> {
        let holds =
            |&slot: &usize| self.holders[slot].load(Acquire) > 0 && self.contexts[slot].load(Relaxed) == context;
        (0..self.holders.len()).find(holds)
    }

    /// For the first member, before the team's first step. If no slot is free, the team does without.
    pub fn open(&self, context: u64, size: usize) -> Result<()> {
        let Some(slot) = self.holders.iter().position(|holders| holders.load(Acquire) == 0) else { return Ok(()) };
        self.barrier(slot)?.zero();
        self.contexts[slot].store(context, Relaxed);
        self.holders[slot].store(size as u32, Release);
        Ok(())
    }

    /// Call it only after a step of the team, by which time the first member has opened the barrier.
    pub fn find(&self, context: u64) -> Result<Option<Span<'a>>> {
        self.slot_of(context).map(|slot| self.barrier(slot)).transpose()
    }

    /// For each member, after its last use of the barrier.
    pub fn leave(&self, context: u64) {
        if let Some(slot) = self.slot_of(context) {
            self.holders[slot].fetch_sub(1, Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use loom::cell::UnsafeCell;
    use loom::sync::atomic::AtomicU32;
    use loom::sync::atomic::Ordering::SeqCst;
    use loom::sync::{Condvar, Mutex};

    use super::*;

    /// The protocol of `shm-barrier.ts`, access for access. Entries are plain memory, so loom reports any race on them.
    struct Model {
        size: u32,
        counts: [AtomicU32; 2],
        entries: [Vec<UnsafeCell<u32>>; 2],
        /// Stands for the native step that members take after withdrawing: how many have ever entered one.
        fallback: (Mutex<u32>, Condvar),
    }

    impl Model {
        fn new(size: u32) -> Model {
            let entries = [(); 2].map(|()| (0..size).map(|_| UnsafeCell::new(0)).collect());
            Model { size, counts: [0, 0].map(AtomicU32::new), entries, fallback: Default::default() }
        }

        /// Returns, for each step, whether the member passed.
        fn member(&self, rank: usize, steps: u32) -> Vec<bool> {
            let (mut phase, mut full) = (0, self.size);
            let step = |step| {
                // SAFETY: loom checks that no other access races with this one.
                self.entries[phase][rank].with_mut(|entry| unsafe { *entry = step });
                self.counts[phase].fetch_add(1, SeqCst);
                if !self.wait_or_withdraw(&self.counts[phase], full) {
                    self.take_native_step();
                    return false;
                }
                // SAFETY: as above.
                self.entries[phase].iter().for_each(|entry| assert_eq!(entry.with(|entry| unsafe { *entry }), step));
                full += self.size * phase as u32;
                phase ^= 1;
                true
            };
            (1..=steps).map(step).collect()
        }

        /// A member may tire of waiting at any moment, so one look stands for any number.
        fn wait_or_withdraw(&self, count: &AtomicU32, full: u32) -> bool {
            count.fetch_update(SeqCst, SeqCst, |seen| (seen != full).then(|| seen - 1)).is_err()
        }

        fn take_native_step(&self) {
            let mut entered = self.fallback.0.lock().unwrap();
            *entered += 1;
            let all = entered.next_multiple_of(self.size);
            self.fallback.1.notify_all();
            while *entered < all {
                entered = self.fallback.1.wait(entered).unwrap();
            }
        }
    }

    #[test]
    fn all_members_pass_or_none_does_and_entries_never_race() {
        for (size, steps, preemptions) in [(2, 3, 4), (3, 1, 2)] {
            let outcomes = Arc::new(std::sync::Mutex::new(std::collections::HashSet::new()));
            let (seen, mut builder) = (outcomes.clone(), loom::model::Builder::new());
            builder.preemption_bound = Some(preemptions);
            builder.check(move || {
                let model = loom::sync::Arc::new(Model::new(size));
                let spawn = |rank| {
                    let model = model.clone();
                    loom::thread::spawn(move || model.member(rank, steps))
                };
                let others: Vec<_> = (1..size as usize).map(spawn).collect();
                let passed = model.member(0, steps);
                others.into_iter().for_each(|other| assert_eq!(other.join().unwrap(), passed));
                seen.lock().unwrap().insert(passed);
            });
            assert_eq!(outcomes.lock().unwrap().len(), 1 << steps, "every mix of passing and withdrawing is explored");
        }
    }

    #[test]
    fn a_slot_is_reused_only_once_all_members_have_left() {
        let mut memory = vec![0u64; 2 * BARRIER_BYTES / 8];
        let table = Table::new(Span::of(&mut memory)).unwrap();
        table.open(0, 2).unwrap();
        table.find(0).unwrap().unwrap().write(0, &[1]).unwrap();
        table.leave(0);
        table.open(7, 2).unwrap();
        assert!(table.find(7).unwrap().is_none());
        table.leave(0);
        table.open(8, 2).unwrap();
        assert!(table.find(0).unwrap().is_none());
        assert_eq!(table.find(8).unwrap().unwrap().to_vec(), [0; BARRIER_BYTES]);
    }
}
