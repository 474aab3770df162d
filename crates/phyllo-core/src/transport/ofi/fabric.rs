//! A connected endpoint: it joins the protocol of `links` and the heartbeats to the queue of operations.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use phyllo_fabric::{Registration, RemoteKey};
use phyllo_kernels::span::ConstSpan;
use rustc_hash::FxHashSet;

use super::address::{self, AddressTable};
use super::heartbeat::{self, Heartbeats};
use super::links::{Arrival, Links};
use super::open::LocalEndpoint;
use super::queue::{CompletionFlag, Queue, Work};
use super::registration::{self, LARGE_PIECE_BYTES, PIECE_BYTES, Pool, local_error, span_of};
use super::wire::{self, CONTROL, FAILURE, FRAME_BYTES, HEADER, Header, encode_notice};
use crate::memory::heap::Block;
use crate::memory::host::Host;
use crate::transport::frame::{Frame, Storage, Tag, VirtualChannel};
use crate::transport::interface::{Transport, WaitOn};
use crate::{DType, Error, Result, bail};

/// Pre-posted buffers, shared by all peers. The provider keeps a frame that finds none.
const RECEIVE_BUFFERS: usize = 32;
/// Beyond this many on loan, frames are copied. Requests that wait for a slow service must leave buffers for the rest.
const MAX_LENT_BUFFERS: usize = RECEIVE_BUFFERS / 2;
/// How often one tick may empty the receive buffers, so that busy senders cannot keep it from returning.
const PASSES_PER_TICK: usize = 64;
/// Spare buffers are freed this soon after a burst, even in a job without heartbeats.
const TRIM_AFTER: Duration = Duration::from_secs(3);

pub struct Fabric {
    /// The most bytes that one read or write may move.
    pub max_transfer: usize,
    /// How many bytes to move at once through a `buffer`.
    pub piece_bytes: usize,
    /// Whether the job has failed because a peer fell silent, of which no launcher would know.
    pub found_silence: bool,
    host: Arc<Host>,
    queue: Queue,
    pool: Pool,
    links: Links,
    /// How many receive buffers are on loan as frames.
    lent_buffers: usize,
    heartbeats: Heartbeats,
    atomic_types: u16,
    /// If the endpoint is a file: the PEs that may not have mapped it yet. It is removed once all have.
    unheard: FxHashSet<u32>,
    /// Whether an operation has completed since the last `poll`.
    unreported: bool,
    /// The sends of `announce`.
    notices: Vec<CompletionFlag>,
}

impl Fabric {
    /// Takes every PE's address. Each connection is made at its first use.
    pub fn connect(local: LocalEndpoint, addresses: &[Vec<u8>]) -> Result<Fabric> {
        let LocalEndpoint { mut endpoint, host, .. } = local;
        let (own, size, max_transfer) = (host.pe, host.size(), endpoint.max_transfer());
        if addresses.len() != size {
            bail!(Topology, "{} PEs gave an address, but the job has {size}", addresses.len());
        }
        let AddressTable { addresses, heartbeat_timeout, atomic_types } = address::decode_all(own, addresses)?;
        let peers = addresses.into_iter().map(|address| endpoint.insert(address)).collect::<phyllo_fabric::Result<_>>();
        let peers = peers.map_err(|error| local_error(own, error))?;
        if max_transfer < FRAME_BYTES {
            let name = &endpoint.provider().name;
            bail!(Configuration, "the provider \"{name}\" sends only {max_transfer} bytes at once, not {FRAME_BYTES}");
        }
        let mut fabric = Fabric {
            max_transfer,
            piece_bytes: max_transfer.min(if endpoint.provider().is_tcp() { LARGE_PIECE_BYTES } else { PIECE_BYTES }),
            found_silence: false,
            unheard: if endpoint.has_file() { (0..size as u32).collect() } else { FxHashSet::default() },
            queue: Queue::new(Arc::new(Mutex::new(endpoint)), host.clone(), peers),
            pool: Pool::default(),
            links: Links::new(own, size, host.token),
            lent_buffers: 0,
            heartbeats: Heartbeats::new(host.clone(), heartbeat_timeout),
            atomic_types,
            unreported: false,
            notices: Vec::new(),
            host,
        };
        for _ in 0..RECEIVE_BUFFERS {
            let buffer = registration::new_buffer(&fabric.queue.endpoint, FRAME_BYTES);
            fabric.queue.post_receive(buffer.map_err(|error| local_error(own, error))?)?;
        }
        for pe in fabric.unheard.clone().into_iter().chain(heartbeat::counterpart(&fabric.host.leaders, own)) {
            fabric.send_control(pe)?;
        }
        Ok(fabric)
    }

    /// Drives the provider. True if an operation has completed, or something has arrived for `receive`.
    pub fn poll(&mut self) -> Result<bool> {
        self.drive()?;
        let has_work = self.has_work();
        self.unreported = false;
        Ok(has_work)
    }

    /// Sends heartbeats, checks the peers' and frees spare buffers. Returns the time at which to call it again.
    /// It drives the provider, so whoever sleeps on the endpoint's descriptor must be woken afterwards.
    pub fn tick(&mut self, now: Instant) -> Result<Instant> {
        if self.heartbeats.start_tick(now) {
            // If no other thread polls, one peer's heartbeat may be waiting behind many frames of others.
            for _ in 0..PASSES_PER_TICK {
                self.take_arrivals(false)?;
                if !self.drive()? {
                    break;
                }
            }
            for pe in self.heartbeats.count_tick(&mut self.links) {
                self.send_control(pe)?;
                self.links.link(pe).has_sent = false;
            }
            // A PE that has finished still sends heartbeats, since a slower one still listens.
            if !self.queue.finishing {
                self.heartbeats.check_silence(&mut self.links).inspect_err(|_| self.found_silence = true)?;
                if let Some(pe) = self.queue.age_refused(heartbeat::TICKS) {
                    return Err(self.heartbeats.unreachable(pe, &self.queue.endpoint.lock().provider().name));
                }
            }
        }
        if self.queue.is_idle() {
            self.pool.trim();
        }
        Ok(self.heartbeats.next_tick.min(now + TRIM_AFTER))
    }

    /// Whether another operation for this PE may start.
    pub fn has_room(&self, pe: u32) -> bool {
        self.queue.has_room(pe)
    }

    /// Starts a read, a write or an atomic, after `has_room`.
    pub fn start(&mut self, pe: u32, work: Work) -> Result<CompletionFlag> {
        let flag = CompletionFlag::default();
        // With a link, the peer is watched by heartbeats.
        self.links.link(pe);
        self.queue.submit(pe, work, Some(flag.clone())).map(|()| flag)
    }

    /// Whether a read, write or atomic is under way whose completion flag has been dropped.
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

    /// A registered bounce buffer of at most `piece_bytes`, which returns to its pool when dropped.
    pub fn buffer(&mut self, bytes: usize) -> Result<Registration> {
        self.pool.take(&self.queue.endpoint, bytes).map_err(|error| local_error(self.host.pe, error))
    }

    /// Opens a block to peers' RMA and atomics, for as long as it lives.
    pub fn expose(&self, block: &Block) -> Result<RemoteKey> {
        registration::expose(&self.queue.endpoint, block).map_err(|error| local_error(self.host.pe, error))
    }

    /// Whether `expose` and `pin` use up a limit on locked memory.
    pub fn pinning_is_limited(&self) -> bool {
        self.queue.endpoint.lock().pinning_is_limited()
    }

    /// Registers a block for transfers without a copy. None if it cannot be pinned.
    pub fn pin(&self, block: &Block) -> Option<Registration> {
        registration::pin(&self.queue.endpoint, block)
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

    /// Tells the PEs in contact why the job has failed. They tell theirs, and the ring of heartbeats joins all hosts.
    pub fn announce(&mut self, failure: &Error) {
        self.finish();
        let (own, notice) = (self.host.pe, encode_notice(failure));
        for pe in self.links.contacts.clone().into_iter().filter(|pe| *pe != own && !failure.pes.contains(pe)) {
            let (header, flag) = (self.links.header(pe, FAILURE), CompletionFlag::default());
            // A PE that cannot be told finds out by its own heartbeats.
            if self.send(pe, header, (&notice).into(), Some(flag.clone())).is_ok() {
                self.notices.push(flag);
            }
        }
    }

    /// Drives the sends that `announce` began. False once all have completed or failed.
    pub fn is_announcing(&mut self) -> bool {
        self.drive().is_ok() && self.notices.iter().any(|flag| Arc::strong_count(flag) > 1)
    }

    /// True if anything completed.
    fn drive(&mut self) -> Result<bool> {
        self.queue.drive().inspect(|completed| self.unreported |= completed)
    }

    fn send(&mut self, pe: u32, header: Header, body: ConstSpan<'_>, flag: Option<CompletionFlag>) -> Result<()> {
        let buffer = self.buffer(HEADER + body.len())?;
        span_of(&buffer).write(0, bytemuck::bytes_of(&header))?;
        span_of(&buffer).write(HEADER, body)?;
        self.queue.submit(pe, Work::Send(buffer, HEADER + body.len()), flag)
    }

    fn send_control(&mut self, pe: u32) -> Result<()> {
        let header = self.links.header(pe, CONTROL);
        self.send(pe, header, (&[]).into(), None)
    }

    fn return_credit(&mut self, pe: u32) -> Result<()> {
        if self.links.owes_credit(pe) { self.send_control(pe) } else { Ok(()) }
    }

    /// Passes the filled receive buffers to the protocol, and posts them again. With `may_lend` it stops at a native
    /// frame that can be used where it lies, and returns that.
    fn take_arrivals(&mut self, may_lend: bool) -> Result<Option<Frame>> {
        while let Some((buffer, length)) = self.queue.arrived.pop_front() {
            // SAFETY: the receive has completed, so nothing writes to the buffer until it is posted again.
            let bytes = unsafe { span_of(&buffer).slice(0, length)?.assume_unchanged() };
            if let Some((header, body)) = wire::split(bytes, self.host.token) {
                if !self.unheard.is_empty() && self.unheard.remove(&header.source) && self.unheard.is_empty() {
                    self.queue.endpoint.lock().remove_file();
                }
                match self.links.accept(header, body, may_lend)? {
                    Arrival::Lent => {
                        self.lent_buffers += 1;
                        let (tag, storage) = (Tag::from_words(header.tag), Storage::Posted(buffer.clone()));
                        // SAFETY: the body lies in that buffer, which only `release` posts again.
                        return Ok(Some(unsafe { Frame::in_place(header.source, tag, body.into(), storage) }));
                    }
                    Arrival::Notice(failure) if !self.queue.finishing => return Err(failure),
                    Arrival::Notice(_) | Arrival::Absorbed => {}
                }
            }
            self.queue.post_receive(buffer)?;
        }
        Ok(None)
    }

    fn has_work(&self) -> bool {
        self.unreported || !self.queue.arrived.is_empty() || self.links.has_ready(VirtualChannel::Native)
    }
}

impl Transport for Fabric {
    fn try_send(&mut self, pe: u32, channel: VirtualChannel, tag: Tag, body: ConstSpan<'_>) -> Result<bool> {
        if !self.has_room(pe) {
            self.drive()?;
        }
        match self.has_room(pe).then(|| self.links.data_header(pe, channel, tag, body.len())).flatten() {
            Some(header) => self.send(pe, header, body, None).map(|()| true),
            None => Ok(false),
        }
    }

    fn receive(&mut self) -> Result<Option<Frame>> {
        match self.links.lend_copy() {
            None => Ok(self.take_arrivals(self.lent_buffers < MAX_LENT_BUFFERS)?.or_else(|| self.links.lend_copy())),
            copy => Ok(copy),
        }
    }

    fn release(&mut self, frame: Frame) -> Result<()> {
        self.links.release(&frame);
        if let Storage::Posted(buffer) = frame.storage {
            self.lent_buffers -= 1;
            self.queue.post_receive(buffer)?;
        }
        self.return_credit(frame.source)
    }

    fn has_messages(&mut self) -> bool {
        self.links.has_ready(VirtualChannel::Messages)
    }

    fn take_messages(&mut self, accept: &mut dyn FnMut(u32, &[u8]) -> bool) -> Result<()> {
        while let Some(source) = self.links.take_message(&mut *accept) {
            self.return_credit(source)?;
        }
        Ok(())
    }

    fn prepare_wait(&mut self) -> Result<WaitOn> {
        let wait = self.queue.prepare_wait();
        if matches!(wait, WaitOn::Timer | WaitOn::Doorbell) {
            // The caller has armed the doorbell, so whoever posts after this last look rings it.
            self.drive()?;
        }
        Ok(if self.has_work() { WaitOn::Nothing } else { wait })
    }
}

#[cfg(test)]
mod tests {
    use super::super::open::FabricSettings;
    use super::*;
    use crate::memory::heap::{HeapFile, HeapSettings};
    use crate::memory::host::{CONTROL_BYTES, PeerInfo};

    const SENDERS: usize = 3 * RECEIVE_BUFFERS;

    /// An endpoint on loopback that stands for every PE of a job, and has sent itself a native frame as each of them.
    fn with_a_frame_from_each_pe() -> Fabric {
        let file = HeapFile::new(0, 1, HeapSettings { size: 0, fixed: false }, |_| CONTROL_BYTES).unwrap();
        let (_, doorbell) = rustix::pipe::pipe().unwrap();
        let mut infos = [PeerInfo::new(&file, &doorbell, 0).unwrap(); SENDERS];
        (0..).zip(&mut infos).for_each(|(pe, info)| info.host = pe);
        let (host, _) = Host::new(0, &infos, true, file, doorbell).unwrap();
        let (provider, interface) = (Some("tcp;ofi_rxm".into()), Some("lo".into()));
        let settings = FabricSettings { provider, domain: None, interface, heartbeat_timeout: Duration::from_secs(30) };
        let local = LocalEndpoint::open(Arc::new(host), &settings).unwrap();
        let addresses = vec![local.address.clone(); SENDERS];
        let mut fabric = Fabric::connect(local, &addresses).unwrap();
        for source in 0..SENDERS as u32 {
            let header = Header { source, ..fabric.links.header(0, wire::NATIVE) };
            fabric.send(0, header, (&[]).into(), None).unwrap();
        }
        fabric
    }

    fn poll_until(fabric: &mut Fabric, mut done: impl FnMut(&mut Fabric) -> bool) {
        let start = Instant::now();
        while !done(fabric) {
            assert!(start.elapsed() < Duration::from_secs(10), "waited in vain");
            fabric.poll().unwrap();
        }
    }

    #[test]
    fn frames_on_loan_leave_buffers_for_other_senders() {
        let (mut fabric, mut lent) = (with_a_frame_from_each_pe(), Vec::new());
        poll_until(&mut fabric, |fabric| {
            lent.extend(fabric.receive().unwrap());
            lent.len() == SENDERS
        });
        lent.into_iter().for_each(|frame| fabric.release(frame).unwrap());
        assert_eq!(fabric.lent_buffers, 0);
    }

    #[test]
    fn one_tick_hears_more_peers_than_there_are_buffers() {
        let mut fabric = with_a_frame_from_each_pe();
        poll_until(&mut fabric, |fabric| fabric.queue.is_idle());
        fabric.tick(Instant::now()).unwrap();
        assert_eq!(fabric.links.contacts.len(), SENDERS);
    }
}
