//! Opens the endpoint, and joins it to the other PEs'.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use phyllo_fabric::{Endpoint, ErrorKind, Options};

use super::card::{self, Terms};
use super::memory::{FRAME_BYTES, LARGE_PIECE_BYTES, PIECE_BYTES, Pool, new_buffer};
use super::queue::{Queue, Work};
use super::wire::CONTROL;
use super::{Fabric, flow, heartbeat};
use crate::memory::host::Host;
use crate::{Error, Kind, Result, bail};

/// Shared by all peers. Frames leave them at once, and the provider keeps any that find none.
const RECEIVE_BUFFERS: usize = 32;

/// An error of this PE's own endpoint.
pub fn local_error(pe: u32, error: phyllo_fabric::Error) -> Error {
    match error.kind {
        ErrorKind::Unusable => Error::new(Kind::Configuration, format!("PE {pe}: {error}")),
        ErrorKind::Memory => Error::new(Kind::Runtime, format!("PE {pe} {error}")),
        ErrorKind::Transfer | ErrorKind::Truncated => Error::new(Kind::Communication, format!("PE {pe}: {error}")),
    }
    .blaming([pe])
}

pub struct FabricSettings {
    pub provider: Option<String>,
    pub domain: Option<String>,
    pub interface: Option<String>,
    pub heartbeat_timeout: std::time::Duration,
}

/// An endpoint that knows no peer yet.
pub struct Opened {
    endpoint: Endpoint,
    host: Arc<Host>,
    pub card: Vec<u8>,
}

impl Opened {
    pub fn new(host: Arc<Host>, settings: &FabricSettings) -> Result<Opened> {
        let options = Options {
            provider: settings.provider.clone(),
            domain: settings.domain.clone(),
            interface: settings.interface.clone(),
            peers: host.size(),
            longest_send: FRAME_BYTES,
            one_host: host.local_peers().len() == host.size(),
            job: u128::from(host.token) << 64 | u128::from(host.token),
        };
        let endpoint = Endpoint::open(&options).map_err(|error| local_error(host.pe, error))?;
        let card = card::describe(&endpoint, settings.heartbeat_timeout);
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
        let Terms { heartbeat_timeout, atomic_types, addresses } = card::agree(own, &endpoint, cards)?;
        let insert = |address| endpoint.insert(address).map_err(|error| local_error(own, error));
        let peers = addresses.into_iter().map(insert).collect::<Result<_>>()?;
        let (has_file, max_transfer) = (endpoint.has_file(), endpoint.max_transfer());
        if max_transfer < FRAME_BYTES {
            bail!(
                Configuration,
                "the provider \"{provider}\" sends only {max_transfer} bytes at once, not {FRAME_BYTES}"
            );
        }
        let piece_bytes = max_transfer.min(if endpoint.offer().is_tcp() { LARGE_PIECE_BYTES } else { PIECE_BYTES });
        let mut fabric = Fabric {
            queue: Queue::new(Arc::new(Mutex::new(endpoint)), host.clone(), peers),
            pool: Pool::default(),
            links: (0..host.size()).map(|_| None).collect(),
            contacts: Vec::new(),
            senders: Default::default(),
            window: flow::window(host.size()),
            timeout: heartbeat_timeout,
            next_beat: Instant::now(),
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
