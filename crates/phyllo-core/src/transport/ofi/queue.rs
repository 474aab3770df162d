//! The work queue: operations that the provider is carrying out, or has had no room for yet.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use phyllo_fabric::{Atomic, Completion, ErrorKind, Operation, Peer, Registration, RemoteKey, SIGNAL, Target, Wait};
use rustc_hash::FxHashSet;

use super::registration::{SharedEndpoint, span_of};
use crate::memory::host::Host;
use crate::transport::interface::WaitOn;
use crate::{Error, Kind, Result};

/// With these limits one stalled peer cannot hold up the others, and heartbeats always find room.
const MAX_PER_PEER: u16 = 32;
const MAX_IN_FLIGHT: usize = 192;

/// A signal's number has at most this many bits. It travels XORed with the job's token, so a stranger's has more.
const SIGNAL_BITS: u32 = 48;

/// Set once its operation has completed: for an atomic, to the previous value.
pub type CompletionFlag = Arc<OnceLock<u64>>;

/// A work request. RMA names the remote memory and a byte offset in it, then the local memory and a range of that.
pub enum Work {
    Receive(Registration),
    /// Sends the first bytes of a buffer.
    Send(Registration, usize),
    /// Completes once the bytes are visible at the target.
    Write(RemoteKey, u64, Registration, Range<usize>),
    /// A put with signal. It completes locally, and the target gets the last field as a signal after the bytes.
    Signal(RemoteKey, u64, Registration, Range<usize>, u64),
    Read(RemoteKey, u64, Registration, Range<usize>),
    Atomic(RemoteKey, u64, Atomic),
}

struct InFlight {
    pe: u32,
    work: Work,
    flag: Option<CompletionFlag>,
    /// Heartbeat ticks for which the provider has refused it.
    age: u32,
}

pub struct Queue {
    pub endpoint: SharedEndpoint,
    /// Receive buffers that have been filled, and the lengths of their frames.
    pub arrived: VecDeque<(Registration, usize)>,
    /// The numbers of the signals that have come and have not been taken.
    pub signals: FxHashSet<u64>,
    /// Once every PE has finished, peers close their endpoints and errors mean nothing.
    pub finishing: bool,
    host: Arc<Host>,
    peers: Vec<Peer>,
    /// By the id that its completion will carry.
    in_flight: Vec<Option<InFlight>>,
    free_ids: Vec<usize>,
    /// The ids of the operations for which the provider has had no room yet.
    refused: Vec<usize>,
    /// How many operations other than receives are in flight: for each PE, and in all.
    busy: Vec<u16>,
    total: usize,
    completions: Vec<Completion>,
    /// Set if the provider cannot wake a sleeping target, but all targets are on this host and have doorbells.
    rings_doorbells: bool,
}

impl Queue {
    pub fn new(endpoint: SharedEndpoint, host: Arc<Host>, peers: Vec<Peer>) -> Queue {
        let one_host = host.local_peers().len() == host.size();
        let rings_doorbells = one_host && endpoint.lock().prepare_wait() == Wait::Unsupported;
        let (arrived, in_flight, free_ids, refused, completions) = Default::default();
        let (busy, total, finishing) = (vec![0; peers.len()], 0, false);
        Queue {
            endpoint,
            arrived,
            signals: FxHashSet::default(),
            finishing,
            host,
            peers,
            in_flight,
            free_ids,
            refused,
            busy,
            total,
            completions,
            rings_doorbells,
        }
    }

    pub fn has_room(&self, pe: u32) -> bool {
        self.busy[pe as usize] < MAX_PER_PEER && self.total < MAX_IN_FLIGHT
    }

    pub fn post_receive(&mut self, buffer: Registration) -> Result<()> {
        span_of(&buffer).write(0, &self.host.token.to_ne_bytes())?;
        self.submit(self.host.pe, Work::Receive(buffer), None)
    }

    /// Takes the work even if the provider has no room now. Callers with bulk to send ask `has_room` first.
    pub fn submit(&mut self, pe: u32, work: Work, flag: Option<CompletionFlag>) -> Result<()> {
        if !matches!(work, Work::Receive(_)) {
            self.busy[pe as usize] += 1;
            self.total += 1;
        }
        let id = self.free_ids.pop().unwrap_or_else(|| {
            self.in_flight.push(None);
            self.in_flight.len() - 1
        });
        self.in_flight[id] = Some(InFlight { pe, work, flag, age: 0 });
        if !self.post(id)? {
            self.refused.push(id);
        }
        self.ring(pe);
        Ok(())
    }

    fn operation(&mut self, id: usize) -> &mut InFlight {
        self.in_flight[id].as_mut().expect("the id is in use")
    }

    fn post(&mut self, id: usize) -> Result<bool> {
        let InFlight { pe, work, .. } = self.in_flight[id].as_ref().expect("the id is in use");
        let peer = self.peers[*pe as usize];
        let at = |key: &RemoteKey, offset: &u64| Target { peer, remote: *key, offset: *offset };
        let operation = match work {
            Work::Receive(buffer) => Operation::Receive(buffer.slice(0..buffer.bytes().len())),
            Work::Send(buffer, length) => Operation::Send(peer, buffer.slice(0..*length)),
            Work::Write(key, offset, local, range) => Operation::Write(at(key, offset), local.slice(range.clone())),
            Work::Signal(key, offset, local, range, number) => {
                Operation::Signal(at(key, offset), local.slice(range.clone()), number ^ self.host.token)
            }
            Work::Read(key, offset, local, range) => Operation::Read(at(key, offset), local.slice(range.clone())),
            Work::Atomic(key, offset, atomic) => Operation::Atomic(at(key, offset), *atomic),
        };
        let posted = self.endpoint.lock().post(operation, id as u64);
        posted.or_else(|error| self.finish(id, Err(error)).map(|()| true))
    }

    fn ring(&self, pe: u32) {
        if self.rings_doorbells && pe != self.host.pe {
            self.host.local_peers()[pe as usize].ring_if_armed();
        }
    }

    /// Serves peers, collects completions and retries what was refused. True if anything completed.
    pub fn drive(&mut self) -> Result<bool> {
        let mut completions = std::mem::take(&mut self.completions);
        let polled = self.endpoint.lock().poll(&mut completions);
        let any = !completions.is_empty();
        // Every completion is handled even after an error, so that a failing PE can still say why.
        let finish = |outcome: Result<()>, done: Completion| outcome.and(self.finish(done.id as usize, done.result));
        let finished = completions.drain(..).fold(Ok(()), finish);
        self.completions = completions;
        finished?;
        if let (Err(cause), false) = (polled, self.finishing) {
            return Err(Error::new(Kind::Network, format!("PE {} lost a connection: {cause}", self.host.pe)));
        }
        if !self.refused.is_empty() {
            self.retry()?;
        }
        if self.rings_doorbells && self.total > 0 {
            (0..).zip(&self.busy).filter(|(_, busy)| **busy > 0).for_each(|(pe, _)| self.ring(pe));
        }
        Ok(any)
    }

    fn retry(&mut self) -> Result<()> {
        let mut full = None;
        for id in std::mem::take(&mut self.refused) {
            let pe = self.operation(id).pe;
            if full == Some(pe) || !self.post(id)? {
                full = Some(pe);
                self.refused.push(id);
            }
        }
        Ok(())
    }

    fn finish(&mut self, id: usize, result: phyllo_fabric::Result<u64>) -> Result<()> {
        if id == SIGNAL as usize {
            self.signals
                .extend(result.map(|data| data ^ self.host.token).ok().filter(|number| number >> SIGNAL_BITS == 0));
            return Ok(());
        }
        let InFlight { pe, work, flag, .. } = self.in_flight[id].take().expect("the id is in use");
        self.free_ids.push(id);
        let is_receive = matches!(work, Work::Receive(_));
        if !is_receive {
            self.busy[pe as usize] -= 1;
            self.total -= 1;
        }
        let lost = |what: String| Error::new(Kind::Network, format!("PE {} lost {what}", self.host.pe));
        match (result, work) {
            (Ok(length), Work::Receive(buffer)) => self.arrived.push_back((buffer, length as usize)),
            (Ok(value), _) => drop(flag.map(|flag| flag.set(value))),
            (Err(cause), Work::Receive(buffer)) if self.is_from_stranger(&buffer, cause.kind) => {
                self.arrived.push_back((buffer, 0))
            }
            (Err(_), _) if self.finishing => {}
            (Err(cause), _) if is_receive => return Err(lost(format!("a connection while it received: {cause}"))),
            (Err(cause), _) => return Err(lost(format!("its connection to PE {pe}: {cause}")).blaming([pe])),
        }
        Ok(())
    }

    /// Whether a receive that failed was certainly a stranger's: its frame was too long, or overwrote the token that
    /// `post_receive` left in the buffer. In any other case a frame of the job may be lost, and so the job must fail.
    fn is_from_stranger(&self, buffer: &Registration, failure: ErrorKind) -> bool {
        failure == ErrorKind::Truncated || span_of(buffer).load(0) != Ok(self.host.token)
    }

    /// Counts a heartbeat tick, and returns a PE whose work the provider has refused for more than `limit` ticks.
    pub fn age_refused(&mut self, limit: u32) -> Option<u32> {
        let mut stuck = None;
        for id in self.refused.clone() {
            let operation = self.operation(id);
            operation.age += 1;
            stuck = stuck.or((operation.age > limit).then_some(operation.pe));
        }
        stuck
    }

    pub fn has_abandoned(&self) -> bool {
        let mut flags = self.in_flight.iter().flatten().filter_map(|operation| operation.flag.as_ref());
        flags.any(|flag| Arc::strong_count(flag) == 1)
    }

    pub fn is_idle(&self) -> bool {
        self.total == 0
    }

    pub fn prepare_wait(&mut self) -> WaitOn {
        let wait = self.endpoint.lock().prepare_wait();
        match wait {
            Wait::Ready => WaitOn::Nothing,
            Wait::Readable(descriptor) if self.refused.is_empty() => WaitOn::Descriptor(descriptor),
            _ if self.rings_doorbells && self.is_idle() && self.refused.is_empty() => WaitOn::Doorbell,
            _ => WaitOn::Timer,
        }
    }
}
