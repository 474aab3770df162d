//! The transport over libfabric: frames, RMA and atomics on one endpoint.

pub mod atomics;
mod card;
mod channels;
mod flow;
mod heartbeat;
mod memory;
mod open;
mod queue;
mod wire;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use phyllo_fabric::{Registration, Window};
use rustc_hash::FxHashSet;

use self::flow::{Inbound, Outbound};
use self::heartbeat::Pulse;
use self::memory::Pool;
pub use self::memory::{PIECE_BYTES, Registrations, span_of};
pub use self::open::FabricSettings;
pub use self::open::Opened;
use self::open::local_error;
use self::queue::Queue;
pub use self::queue::{Ticket, Work};
pub use self::wire::{decode_notice, encode_notice};
use crate::memory::heap::Block;
use crate::memory::host::Host;
use crate::{DType, Error, Result};

/// Spare buffers go this soon after a burst, even in a job without heartbeats.
const TRIM_AFTER: Duration = Duration::from_secs(3);

/// What is kept for a peer, from the first contact on.
#[derive(Default)]
struct Link {
    outbound: [Outbound; 2],
    inbound: [Inbound; 2],
    pulse: Pulse,
}

pub struct Fabric {
    provider: String,
    /// The most bytes that one read or write may move.
    pub max_transfer: usize,
    /// How many bytes to move at once through a `buffer`.
    pub piece_bytes: usize,
    /// The heartbeats' time-out.
    timeout: Duration,
    next_beat: Instant,
    /// Whether the failure came from that time-out, which no launcher would know of.
    pub found_silence: bool,
    host: Arc<Host>,
    queue: Queue,
    pool: Pool,
    links: Vec<Option<Box<Link>>>,
    /// The PEs that have a link.
    contacts: Vec<u32>,
    /// PEs whose next batch of messages is here, in turn.
    senders: VecDeque<u32>,
    /// The credit of each virtual channel.
    window: u32,
    atomic_types: u16,
    /// If the endpoint is a file: the PEs that may not have mapped it yet. It is removed after the last.
    unheard: FxHashSet<u32>,
    /// Whether something has completed since the last poll.
    unreported: bool,
    notices: Vec<Ticket>,
}

impl Fabric {
    fn link(&mut self, pe: u32) -> &mut Link {
        self.links[pe as usize].get_or_insert_with(|| {
            self.contacts.push(pe);
            Box::default()
        })
    }

    fn drive(&mut self) -> Result<()> {
        self.unreported |= self.queue.drive()?;
        Ok(())
    }

    /// The progress thread calls this at the time that the last call returned, whatever JavaScript is doing.
    pub fn tick(&mut self, now: Instant) -> Result<Instant> {
        self.beat(now)?;
        if self.queue.is_idle() {
            self.pool.trim();
        }
        Ok(self.next_beat.min(now + TRIM_AFTER))
    }

    /// Whether another operation for this PE may start.
    pub fn has_room(&self, pe: u32) -> bool {
        self.queue.has_room(pe)
    }

    /// Starts a read, a write or an atomic, after `has_room`.
    pub fn start(&mut self, pe: u32, work: Work) -> Result<Ticket> {
        let ticket = Ticket::default();
        self.link(pe);
        self.queue.submit(pe, work, Some(ticket.clone())).map(|()| ticket)
    }

    /// Whether a read, write or atomic is under way whose task has been cancelled.
    pub fn has_abandoned(&self) -> bool {
        self.queue.has_abandoned()
    }

    /// Whether `Work::Signal` may be used.
    pub fn has_signals(&self) -> bool {
        self.queue.endpoint.lock().has_signals()
    }

    /// True once for each signal that has come.
    pub fn take_signal(&mut self, number: u64) -> bool {
        self.queue.signals.remove(&number)
    }

    /// A registered buffer, which returns to its pool when dropped. It holds at most `piece_bytes`.
    pub fn buffer(&mut self, bytes: usize) -> Result<Registration> {
        self.pool.take(&self.queue.endpoint, bytes).map_err(|error| local_error(self.host.pe, error))
    }

    /// Opens a block to peers' RMA and atomics, for as long as it lives.
    pub fn expose(&self, block: &Block) -> Result<Window> {
        memory::expose(&self.queue.endpoint, block).map_err(|error| local_error(self.host.pe, error))
    }

    /// Lets transfers use a block without a copy, if it can be pinned.
    pub fn pin(&self, block: &Block) -> Option<Registration> {
        memory::pin(&self.queue.endpoint, block)
    }

    /// Whether every PE's provider has every atomic for this type.
    pub fn has_atomics(&self, dtype: DType) -> bool {
        self.atomic_types >> dtype as u16 & 1 != 0
    }

    /// Whether the endpoint still has a file that a kill would leave behind.
    pub fn is_greeting(&self) -> bool {
        !self.unheard.is_empty()
    }

    /// From here on, a peer that goes or falls silent is no failure.
    pub fn finish(&mut self) {
        self.queue.finishing = true;
    }

    /// Tells the PEs in contact why the job has failed. They tell theirs, and the ring of hosts joins them all.
    pub fn announce(&mut self, failure: &Error) {
        self.finish();
        let (own, notice) = (self.host.pe, encode_notice(failure));
        for pe in self.contacts.clone().into_iter().filter(|pe| *pe != own && !failure.pes.contains(pe)) {
            let ticket = Ticket::default();
            // A PE that cannot be told finds out by its own heartbeats.
            if self.transmit(pe, wire::FAILURE, 0, Default::default(), &notice, Some(ticket.clone())).is_ok() {
                self.notices.push(ticket);
            }
        }
    }

    /// Sends what `announce` began. False once all of it has gone or failed.
    pub fn is_announcing(&mut self) -> bool {
        self.drive().is_ok() && self.notices.iter().any(|ticket| Arc::strong_count(ticket) > 1)
    }
}
