//! Opens the endpoint, and joins it to the other PEs'.

use std::sync::Arc;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use parking_lot::Mutex;
use phyllo_fabric::{Endpoint, ErrorKind, Options};

use super::memory::{FRAME_BYTES, LARGE_PIECE_BYTES, PIECE_BYTES, Pool, new_buffer};
use super::queue::{Queue, Work};
use super::wire::CONTROL;
use super::{Fabric, atomics, flow, heartbeat};
use crate::host::Host;
use crate::runtime::start::Settings;
use crate::{Error, Kind, Result, bail};

/// Shared by all peers. Frames leave them at once, and the provider keeps any that find none.
const RECEIVE_BUFFERS: usize = 32;

/// The provider's name and the endpoint's address follow.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Card {
    timeout_ms: u32,
    /// A bit for each element type that has every atomic.
    atomic_types: u16,
    provider_length: u16,
}

fn parse(pe: usize, bytes: &[u8]) -> Result<(Card, &[u8], &[u8])> {
    let parts = bytes.split_at_checked(size_of::<Card>()).and_then(|(card, rest)| {
        let card: Card = bytemuck::pod_read_unaligned(card);
        rest.split_at_checked(card.provider_length.into()).map(|(provider, address)| (card, provider, address))
    });
    parts.ok_or_else(|| Error::new(Kind::Communication, format!("PE {pe} sent a corrupt address")).blaming([pe as u32]))
}

/// An error of this PE's own endpoint.
pub fn local_error(pe: u32, error: phyllo_fabric::Error) -> Error {
    match error.kind {
        ErrorKind::Unusable => Error::new(Kind::Configuration, format!("PE {pe}: {error}")),
        ErrorKind::Memory => Error::new(Kind::Runtime, format!("PE {pe} {error}")),
        ErrorKind::Transfer => Error::new(Kind::Communication, format!("PE {pe}: {error}")),
    }
    .blaming([pe])
}

/// An endpoint that knows no peer yet.
pub struct Opened {
    endpoint: Endpoint,
    host: Arc<Host>,
    pub card: Vec<u8>,
}

impl Opened {
    pub fn new(host: Arc<Host>, settings: &Settings) -> Result<Opened> {
        let options = Options {
            provider: settings.provider.clone(),
            domain: settings.domain.clone(),
            interface: settings.interface.clone(),
            peers: host.size(),
            longest_send: FRAME_BYTES,
            one_host: host.neighbours().len() == host.size(),
            job: u128::from(host.job) << 64 | u128::from(host.job),
        };
        let endpoint = Endpoint::open(&options).map_err(|error| local_error(host.pe, error))?;
        let provider = endpoint.offer().provider.as_bytes();
        let card = Card {
            timeout_ms: settings.heartbeat_timeout.as_millis().try_into().unwrap_or(u32::MAX),
            atomic_types: atomics::complete_types(&endpoint),
            provider_length: provider.len() as u16,
        };
        let card = [bytemuck::bytes_of(&card), provider, endpoint.address()].concat();
        Ok(Opened { endpoint, host, card })
    }

    pub fn provider(&self) -> &str {
        &self.endpoint.offer().provider
    }

    /// Takes every PE's card. Connections wait for the first contact.
    pub fn connect(self, cards: &[&[u8]]) -> Result<Fabric> {
        let Opened { mut endpoint, host, .. } = self;
        if cards.len() != host.size() {
            bail!(Topology, "{} PEs gave an address, but the job has {}", cards.len(), host.size());
        }
        let (own, provider) = (host.pe, endpoint.offer().provider.clone());
        let (mut peers, mut timeout_ms, mut atomic_types) = (Vec::new(), u32::MAX, u16::MAX);
        for (pe, card) in cards.iter().enumerate() {
            let (card, theirs, address) = parse(pe, card)?;
            if theirs != provider.as_bytes() {
                let theirs = String::from_utf8_lossy(theirs);
                bail!(
                    Configuration,
                    "PE {own} uses the provider \"{provider}\", but PE {pe} uses \"{theirs}\". \
                     Name one that every host has (--provider)."
                );
            }
            // All must beat at one rate, and take one path for a type's atomics.
            (timeout_ms, atomic_types) = (timeout_ms.min(card.timeout_ms), atomic_types & card.atomic_types);
            peers.push(endpoint.insert(address).map_err(|error| local_error(own, error))?);
        }
        let (has_file, max_transfer) = (endpoint.has_file(), endpoint.max_transfer());
        if max_transfer < FRAME_BYTES {
            bail!(
                Configuration,
                "the provider \"{provider}\" sends only {max_transfer} bytes at once, not {FRAME_BYTES}"
            );
        }
        let piece_bytes = max_transfer.min(if endpoint.offer().is_tcp() { LARGE_PIECE_BYTES } else { PIECE_BYTES });
        let [a, b, c, ..] = host.job.to_le_bytes();
        let mut fabric = Fabric {
            queue: Queue::new(Arc::new(Mutex::new(endpoint)), host.clone(), peers),
            pool: Pool::default(),
            links: (0..host.size()).map(|_| None).collect(),
            contacts: Vec::new(),
            senders: Default::default(),
            window: flow::window(host.size()),
            stamp: [a, b, c],
            timeout: Duration::from_millis(timeout_ms.into()),
            unheard: if has_file { (0..host.size() as u32).collect() } else { Default::default() },
            found_silence: false,
            unreported: false,
            notices: Vec::new(),
            provider,
            atomic_types,
            max_transfer,
            piece_bytes,
            host,
        };
        for _ in 0..RECEIVE_BUFFERS {
            let buffer = new_buffer(&fabric.queue.endpoint, FRAME_BYTES).map_err(|error| local_error(own, error))?;
            fabric.queue.submit(own, Work::Receive(buffer), None)?;
        }
        let greeted: Vec<u32> = fabric.unheard.iter().copied().collect();
        for pe in greeted.into_iter().chain(heartbeat::counterpart(&fabric.host.leaders, own)) {
            fabric.transmit(pe, CONTROL, 0, Default::default(), &[], None)?;
        }
        Ok(fabric)
    }
}
