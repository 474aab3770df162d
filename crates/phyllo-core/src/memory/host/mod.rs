//! Where the PEs of the job are, and the memory of those on this host.

mod card;
mod local_peer;

use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use rustix::fs::{OFlags, fstat};
use rustix::io::Errno;

pub use self::card::Card;
pub use self::local_peer::{CONTROL_BYTES, LocalPeer};
use crate::memory::heap::{Heap, HeapFile, Mapping, Sharing};
use crate::{Error, Kind, Result, bail};

/// The most PEs on one host.
pub const MAX_LOCAL_PEERS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransportSetting {
    Auto,
    Shm,
    Fabric,
}

pub struct Host {
    pub pe: u32,
    /// For each PE of the job, the lowest PE of its host.
    pub leaders: Vec<u32>,
    /// Whether any pair of PEs uses libfabric.
    pub uses_fabric: bool,
    /// Whether more PEs share this one's cores than there are cores.
    pub oversubscribed: bool,
    /// Random for each world, and the same on all its PEs. Frames between hosts carry it.
    pub token: u64,
    local_peers: Vec<LocalPeer>,
    rank: usize,
    /// For each PE of the job, its rank here if it is reached by mapped memory.
    mapped_ranks: Vec<Option<u16>>,
}

impl Host {
    /// Maps the host's heaps, and returns this PE's too. `doorbell` is the writing end of this PE's own.
    pub fn meet(
        pe: u32,
        cards: &[Card],
        transport: TransportSetting,
        file: HeapFile,
        doorbell: OwnedFd,
    ) -> Result<(Host, Arc<Heap>)> {
        let own = &cards[pe as usize];
        if let Some(other) = cards.iter().position(|card| card.transport != cards[0].transport) {
            bail!(Configuration, "PE 0 and PE {other} were given different transport settings");
        }
        let mut first_on_host = FxHashMap::default();
        let leaders: Vec<u32> =
            (0..).zip(cards).map(|(pe, card)| *first_on_host.entry(card.host).or_insert(pe)).collect();
        let stranger = leaders.iter().position(|&leader| leader != 0);
        if let (Some(other), TransportSetting::Shm) = (stranger, transport) {
            bail!(
                Configuration,
                "the transport is \"shm\", but PE 0 and PE {other} cannot map each other's memory. Use \"auto\"."
            );
        }
        let members: Vec<u32> = (0..).zip(cards).filter(|(_, card)| card.host == own.host).map(|(pe, _)| pe).collect();
        if members.len() > MAX_LOCAL_PEERS {
            bail!(Configuration, "{} PEs are on one host, but the limit is {MAX_LOCAL_PEERS}", members.len());
        }
        let rank = members.partition_point(|&member| member < pe);
        let maps_others = transport != TransportSetting::Fabric;
        let bounds: Vec<_> = members.iter().map(|&member| cards[member as usize].bounds).collect();
        let sharing = Sharing::new(&bounds, maps_others);
        let heap = Heap::new(pe, file, sharing)?;
        let mut mapped_ranks = vec![None; cards.len()];
        let mut local_peers = Vec::new();
        for (index, &member) in members.iter().enumerate() {
            if member != pe {
                let len = if maps_others { sharing.len_of(bounds[index]) } else { CONTROL_BYTES };
                local_peers.push(open_local_peer(member, index, &cards[member as usize], len)?);
            }
            if member == pe || maps_others {
                mapped_ranks[member as usize] = Some(index as u16);
            }
        }
        local_peers.insert(rank, LocalPeer { pe, rank, heap: heap.mapping().clone(), doorbell });
        let host = Host {
            pe,
            leaders,
            uses_fabric: stranger.is_some() || transport == TransportSetting::Fabric,
            oversubscribed: cards.iter().filter(|card| card.shares_cores_with(own)).count() > own.cores.into(),
            token: cards[0].nonce,
            local_peers,
            rank,
            mapped_ranks,
        };
        Ok((host, heap))
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.leaders.len()
    }

    #[inline]
    pub fn own(&self) -> &LocalPeer {
        &self.local_peers[self.rank]
    }

    /// Every PE of this host, this one too, whatever the transport.
    #[inline]
    pub fn local_peers(&self) -> &[LocalPeer] {
        &self.local_peers
    }

    /// A PE that is reached by mapped memory. This one always is.
    #[inline]
    pub fn mapped(&self, pe: u32) -> Option<&LocalPeer> {
        let rank = (*self.mapped_ranks.get(pe as usize)?)?;
        self.local_peers.get(usize::from(rank))
    }

    pub fn require_mapped(&self, pe: u32) -> Result<&LocalPeer> {
        self.mapped(pe).ok_or_else(|| Error::new(Kind::Topology, format!("PE {pe} is not reached by mapped memory")))
    }

    #[inline]
    pub fn check_pe(&self, pe: u32) -> Result<()> {
        if pe as usize >= self.size() {
            bail!(Topology, "there is no PE {pe} in a job of {}", self.size());
        }
        Ok(())
    }
}

fn open_local_peer(pe: u32, rank: usize, card: &Card, len: usize) -> Result<LocalPeer> {
    let failed = |cause| {
        let error = match cause {
            Errno::NOENT | Errno::NXIO | Errno::SRCH => {
                Error::new(Kind::Network, format!("PE {pe} ended while the job started"))
            }
            _ => Error::system(&format!("open the memory of PE {pe}"), cause),
        };
        error.blaming([pe])
    };
    let file = card.heap.open(OFlags::RDWR).map_err(failed)?;
    let heap = Arc::new(Mapping::new(&file, len.min(fstat(&file).map_err(failed)?.st_size as usize))?);
    Ok(LocalPeer { pe, rank, heap, doorbell: card.doorbell.open(OFlags::WRONLY).map_err(failed)? })
}
