//! The operations that the provider has, or has yet to accept.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use phyllo_fabric::{Atomic, Completion, ErrorKind, Operation, Peer, Registration, SIGNAL, Target, Wait, Window};
use rustc_hash::FxHashSet;

use super::memory::{SharedEndpoint, span_of};
use crate::memory::host::Host;
use crate::transport::Rest;
use crate::{Error, Kind, Result};

/// With these limits one stalled peer cannot hold up the others, and heartbeats always find room.
const MOST_A_PEER: u16 = 32;
const MOST_IN_ALL: usize = 192;

/// A signal's number fits in these. It travels XORed with the token, so a stranger's has other bits set too.
const SIGNAL_BITS: u32 = 48;

/// Set when an operation has completed, to an atomic's previous value.
pub type Ticket = Arc<OnceLock<u64>>;

pub enum Work {
    Receive(Registration),
    Send(Registration, usize),
    /// The number is the offset in the window.
    Write(Window, u64, Registration, Range<usize>),
    /// A write that is not confirmed, but gives its target the last number.
    Signal(Window, u64, Registration, Range<usize>, u64),
    Read(Window, u64, Registration, Range<usize>),
    Atomic(Window, u64, Atomic),
}

struct Flight {
    pe: u32,
    work: Work,
    ticket: Option<Ticket>,
    /// Ticks for which the provider has refused it.
    age: u32,
}

pub struct Queue {
    pub endpoint: SharedEndpoint,
    /// Filled buffers and their lengths.
    pub arrived: VecDeque<(Registration, usize)>,
    /// The numbers of the signals that have come. Those that a failed team leaves are never asked for again.
    pub signals: FxHashSet<u64>,
    /// Once every PE has finished, peers close their endpoints and errors mean nothing.
    pub finishing: bool,
    host: Arc<Host>,
    peers: Vec<Peer>,
    /// By token.
    flights: Vec<Option<Flight>>,
    free_tokens: Vec<usize>,
    refused: Vec<usize>,
    /// Operations for each PE, and in all, receives apart.
    busy: Vec<u16>,
    total: usize,
    completions: Vec<Completion>,
    /// The provider cannot wake a sleeping target, but all targets are on this host and have doorbells.
    rings_doorbells: bool,
}

impl Queue {
    pub fn new(endpoint: SharedEndpoint, host: Arc<Host>, peers: Vec<Peer>) -> Queue {
        let one_host = host.local_peers().len() == host.size();
        let rings_doorbells = one_host && endpoint.lock().prepare_wait() == Wait::Unsupported;
        let (arrived, flights, free_tokens, refused, completions) = Default::default();
        let (busy, total, finishing) = (vec![0; peers.len()], 0, false);
        Queue {
            endpoint,
            arrived,
            signals: FxHashSet::default(),
            finishing,
            host,
            peers,
            flights,
            free_tokens,
            refused,
            busy,
            total,
            completions,
            rings_doorbells,
        }
    }

    pub fn has_room(&self, pe: u32) -> bool {
        self.busy[pe as usize] < MOST_A_PEER && self.total < MOST_IN_ALL
    }

    /// Takes the work even if the provider has no room now. Callers with bulk to send ask `has_room` first.
    pub fn submit(&mut self, pe: u32, work: Work, ticket: Option<Ticket>) -> Result<()> {
        if let Work::Receive(buffer) = &work {
            span_of(buffer).write(0, &self.host.token.to_ne_bytes())?;
        } else {
            self.busy[pe as usize] += 1;
            self.total += 1;
        }
        let token = self.free_tokens.pop().unwrap_or_else(|| {
            self.flights.push(None);
            self.flights.len() - 1
        });
        self.flights[token] = Some(Flight { pe, work, ticket, age: 0 });
        if !self.post(token)? {
            self.refused.push(token);
        }
        self.ring(pe);
        Ok(())
    }

    fn flight(&mut self, token: usize) -> &mut Flight {
        self.flights[token].as_mut().expect("a token in use has its flight")
    }

    fn post(&mut self, token: usize) -> Result<bool> {
        let Flight { pe, work, .. } = self.flights[token].as_ref().expect("a token in use has its flight");
        let peer = self.peers[*pe as usize];
        let at = |window: &Window, offset: &u64| Target { peer, window: *window, offset: *offset };
        let operation = match work {
            Work::Receive(buffer) => Operation::Receive(buffer.span(0..buffer.bytes().len())),
            Work::Send(buffer, length) => Operation::Send(peer, buffer.span(0..*length)),
            Work::Write(window, offset, local, range) => {
                Operation::Write(at(window, offset), local.span(range.clone()))
            }
            Work::Signal(window, offset, local, range, number) => {
                Operation::Signal(at(window, offset), local.span(range.clone()), number ^ self.host.token)
            }
            Work::Read(window, offset, local, range) => Operation::Read(at(window, offset), local.span(range.clone())),
            Work::Atomic(window, offset, atomic) => Operation::Atomic(at(window, offset), *atomic),
        };
        let posted = self.endpoint.lock().post(operation, token as u64);
        posted.or_else(|error| self.finish(token, Err(error)).map(|()| true))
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
        // All are finished even after an error, so that a failing PE can still say why.
        let finish = |outcome: Result<()>, done: Completion| outcome.and(self.finish(done.token as usize, done.result));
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
        for token in std::mem::take(&mut self.refused) {
            let pe = self.flight(token).pe;
            if full == Some(pe) || !self.post(token)? {
                full = Some(pe);
                self.refused.push(token);
            }
        }
        Ok(())
    }

    fn finish(&mut self, token: usize, result: phyllo_fabric::Result<u64>) -> Result<()> {
        if token == SIGNAL as usize {
            self.signals
                .extend(result.map(|data| data ^ self.host.token).ok().filter(|number| number >> SIGNAL_BITS == 0));
            return Ok(());
        }
        let Flight { pe, work, ticket, .. } = self.flights[token].take().expect("a token in use has its flight");
        self.free_tokens.push(token);
        let is_receive = matches!(work, Work::Receive(_));
        if !is_receive {
            self.busy[pe as usize] -= 1;
            self.total -= 1;
        }
        let own = self.host.pe;
        match (result, work) {
            (Ok(length), Work::Receive(buffer)) => self.arrived.push_back((buffer, length as usize)),
            (Ok(value), _) => drop(ticket.map(|ticket| ticket.set(value))),
            (Err(cause), Work::Receive(buffer)) if self.is_strangers(&buffer, cause.kind) => {
                self.arrived.push_back((buffer, 0))
            }
            (Err(_), _) if self.finishing => {}
            (Err(cause), _) if is_receive => {
                return Err(Error::new(
                    Kind::Network,
                    format!("PE {own} lost a connection while it received: {cause}"),
                ));
            }
            (Err(cause), _) => {
                return Err(Error::new(Kind::Network, format!("PE {own} lost its connection to PE {pe}: {cause}"))
                    .blaming([pe]));
            }
        }
        Ok(())
    }

    /// Whether a receive that failed was certainly not of this job: its frame was too long, or overwrote the token with
    /// which the buffer was posted. If that is in doubt, a frame of the job may be lost, and so the job must fail.
    fn is_strangers(&self, buffer: &Registration, failure: ErrorKind) -> bool {
        failure == ErrorKind::Truncated
            || span_of(buffer).with_bytes(|frame| !frame.starts_with(&self.host.token.to_ne_bytes()))
    }

    /// Counts a tick, and gives a PE whose work the provider has refused for more than `limit` of them.
    pub fn age(&mut self, limit: u32) -> Option<u32> {
        let mut stuck = None;
        for token in self.refused.clone() {
            let flight = self.flight(token);
            flight.age += 1;
            stuck = stuck.or((flight.age > limit).then_some(flight.pe));
        }
        stuck
    }

    pub fn has_abandoned(&self) -> bool {
        self.flights
            .iter()
            .flatten()
            .filter_map(|flight| flight.ticket.as_ref())
            .any(|ticket| Arc::strong_count(ticket) == 1)
    }

    pub fn is_idle(&self) -> bool {
        self.total == 0
    }

    pub fn rest(&mut self) -> Rest {
        let wait = self.endpoint.lock().prepare_wait();
        match wait {
            _ if !self.arrived.is_empty() => Rest::NotYet,
            Wait::Ready => Rest::NotYet,
            Wait::Readable(descriptor) if self.refused.is_empty() => Rest::Descriptor(descriptor),
            _ if self.rings_doorbells && self.is_idle() && self.refused.is_empty() => Rest::Doorbell,
            _ => Rest::Poll,
        }
    }
}
