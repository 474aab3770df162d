//! Each team's last few collectives, for stall reports, and whether a member has given the team up.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::signature::Signature;
use crate::{Error, Result};

const HISTORY_LENGTH: usize = 4;

phyllo_kernels::typescript_constants!("collective-history", HISTORY_LENGTH);

/// Only the thread that runs the collectives records them. A report that races with it may be slightly wrong.
#[derive(Default)]
pub struct History {
    /// Twice the steps finished, plus one during a step.
    progress: AtomicU64,
    /// Each entry is a collective's sequence number, its signature's root and code, and its length.
    recent: [[AtomicU64; 3]; HISTORY_LENGTH],
    /// The sequence number and description of each collective that its signature does not describe.
    labels: Mutex<[(u64, String); HISTORY_LENGTH]>,
    failure: OnceLock<Error>,
}

impl History {
    /// A collective of several steps keeps the signature of its first.
    #[inline]
    fn record(&self, sequence: u64, signature: &Signature) {
        let [number, call, length] = &self.recent[sequence as usize % HISTORY_LENGTH];
        if number.load(Relaxed) != sequence {
            call.store(u64::from(signature.root) << 32 | u64::from(signature.code), Relaxed);
            length.store(signature.length, Relaxed);
            number.store(sequence, Relaxed);
        }
    }

    /// Records a collective with one line of text, which may be empty.
    pub fn label(&self, sequence: u64, signature: &Signature, label: String) {
        self.record(sequence, signature);
        self.labels.lock()[sequence as usize % HISTORY_LENGTH] = (sequence, label);
    }

    #[inline]
    pub fn begin_step(&self, sequence: u64, signature: &Signature) {
        self.record(sequence, signature);
        self.progress.store(self.progress.load(Relaxed) | 1, Relaxed);
    }

    #[inline]
    pub fn end_step(&self) {
        self.progress.store(self.progress.load(Relaxed) + 1, Relaxed);
    }

    /// Fails once any member has given the team up.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    /// The first failure stands.
    pub(super) fn fail(&self, failure: Error) {
        self.failure.get_or_init(|| failure);
    }

    /// A line with the progress and whether JavaScript is waiting, then a line for each collective.
    pub(super) fn report(&self, waiting: bool) -> String {
        let mut text = format!("{} {}", self.progress.load(Relaxed), u8::from(waiting));
        for (entry, (labelled, label)) in self.recent.iter().zip(self.labels.lock().iter()) {
            let [sequence, call, length] = entry.each_ref().map(|word| word.load(Relaxed));
            let (code, root) = (call as u32, call >> 32);
            let label = if *labelled == sequence { label } else { "" };
            if sequence > 0 {
                text += &format!("\n{sequence} {code} {root} {length} {label}");
            }
        }
        text
    }
}

/// This PE's histories, by the context of their team.
#[derive(Clone, Default)]
pub struct Histories(Arc<Mutex<FxHashMap<u64, Arc<History>>>>);

impl Histories {
    /// Makes the history if there is none, since a team's failure may arrive before this PE has joined it.
    pub fn of(&self, context: u64) -> Arc<History> {
        self.0.lock().entry(context).or_default().clone()
    }

    pub(super) fn find(&self, context: u64) -> Option<Arc<History>> {
        self.0.lock().get(&context).cloned()
    }

    pub fn forget(&self, context: u64) {
        self.0.lock().remove(&context);
    }
}
