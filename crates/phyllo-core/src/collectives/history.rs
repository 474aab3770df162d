//! Each team's last few collectives, which peers ask for when they stall, and the news that a team has failed.
//! A service answers, so it works while this PE's JavaScript is busy.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::Team;
use super::header::{Stream, corrupt};
use super::signature::Signature;
use crate::comm::Comm;
use crate::comm::{Replies, Service};
use crate::memory::host::Host;
use crate::ports;
use crate::transport::{MAX_BODY, Tag};
use crate::{Error, Kind, Result};

const KEPT: usize = 4;
const INQUIRE: u32 = 0;
const ABANDON: u32 = 1;

/// Only the JavaScript thread writes it. A reader that races with it gets a slightly wrong report.
#[derive(Default)]
pub struct History {
    /// Twice the steps finished, plus one during a step.
    progress: AtomicU64,
    /// The sequence number and the signature.
    recent: [[AtomicU64; 3]; KEPT],
    /// For those that JavaScript composes, the sequence number and a description.
    labels: Mutex<[(u64, String); KEPT]>,
    failure: OnceLock<Error>,
}

impl History {
    #[inline]
    fn record(&self, sequence: u64, signature: Signature) {
        let [number, first, second] = &self.recent[sequence as usize % KEPT];
        if number.load(Relaxed) != sequence {
            let words: [u64; 2] = bytemuck::cast(signature);
            first.store(words[0], Relaxed);
            second.store(words[1], Relaxed);
            number.store(sequence, Relaxed);
        }
    }

    #[inline]
    pub fn begin_step(&self, sequence: u64, signature: Signature) {
        self.record(sequence, signature);
        self.end_step();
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

    /// A line with the progress and whether JavaScript waits, then a line for each collective.
    fn report(&self, waiting: bool) -> String {
        let mut text = format!("{} {}", self.progress.load(Relaxed), u8::from(waiting));
        for (entry, (labelled, label)) in self.recent.iter().zip(self.labels.lock().iter()) {
            let [sequence, first, second] = entry.each_ref().map(|word| word.load(Relaxed));
            let Signature { code, root, length } = bytemuck::cast([first, second]);
            if sequence > 0 {
                text +=
                    &format!("\n{sequence} {code} {root} {length} {}", if *labelled == sequence { label } else { "" });
            }
        }
        text
    }
}

/// By the team's channel.
#[derive(Clone, Default)]
pub struct Histories(Arc<Mutex<FxHashMap<u64, Arc<History>>>>);

impl Histories {
    pub(super) fn of(&self, context: u64) -> Arc<History> {
        self.0.lock().entry(context).or_default().clone()
    }

    pub(super) fn forget(&self, context: u64) {
        self.0.lock().remove(&context);
    }
}

pub struct HistoryService {
    pub histories: Histories,
    pub host: Arc<Host>,
}

impl Service for HistoryService {
    fn serve(&mut self, source: u32, tag: Tag, body: &[u8], replies: &mut Replies) -> Result<()> {
        let (&context, body) = body.split_first_chunk().ok_or_else(|| corrupt(source))?;
        let context = u64::from_le_bytes(context);
        if tag.step == INQUIRE {
            let history = self.histories.0.lock().get(&context).cloned().unwrap_or_default();
            replies.answer(source, tag, history.report(!self.host.own().is_computing()).into_bytes());
            return Ok(());
        }
        let (&count, body) = body.split_first_chunk().ok_or_else(|| corrupt(source))?;
        let (pes, message) =
            body.split_at_checked(4 * usize::from(u8::from_le_bytes(count))).ok_or_else(|| corrupt(source))?;
        let failure = Error::new(Kind::Communication, String::from_utf8_lossy(message));
        self.histories
            .of(context)
            .failure
            .get_or_init(|| failure.blaming(pes.chunks_exact(4).map(bytemuck::pod_read_unaligned)));
        Ok(())
    }
}

impl Team {
    /// Says what a collective is before its first step, or more than its signature can. `label` is one line.
    pub(super) fn note(&self, sequence: u64, signature: Signature, label: String) {
        self.history.record(sequence, signature);
        self.history.labels.lock()[sequence as usize % KEPT] = (sequence, label);
    }

    /// Asks every member for its report.
    pub fn inquire(&self, comm: &Comm) -> Result<()> {
        let ask = |&pe: &u32| comm.request(pe, ports::COLLECTIVES, &self.context.to_le_bytes()).map(|(_, reply)| reply);
        self.inquiry.replace(self.pes.iter().map(ask).collect::<Result<_>>()?);
        Ok(())
    }

    /// The reports that have come since the last call, by rank.
    pub fn answers(&self, comm: &Comm) -> Vec<Option<String>> {
        comm.progress();
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        self.inquiry.borrow().iter().map(|reply| reply.take().ok()?.map(text)).collect()
    }

    /// Makes the team's collectives fail on the other members too, now and from now on, unless one has already.
    pub fn abandon(&self, comm: &Comm, message: &str, culprits: &[u32]) -> Result<()> {
        if self.history.check().is_err() {
            return Ok(());
        }
        let culprits = &culprits[..culprits.len().min(u8::MAX.into())];
        let (context, count) = (self.context.to_le_bytes(), [culprits.len() as u8]);
        let mut body = [&context[..], &count, bytemuck::cast_slice(culprits), message.as_bytes()].concat();
        body.truncate(MAX_BODY);
        let tag = Tag { port: ports::COLLECTIVES, context: 0, step: ABANDON };
        self.pes.iter().try_for_each(|&pe| {
            comm.post(pe, tag, &body)?;
            comm.post(pe, self.tag(Stream::Wake), &[])
        })
    }
}
