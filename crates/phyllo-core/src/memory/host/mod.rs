//! Where the PEs of the job are, and the memory of those on this host.

mod local_peer;
mod peer_info;

use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use rustix::fs::{OFlags, fstat};
use rustix::io::Errno;

pub use self::local_peer::{CONTROL_BYTES, LocalPeer, MAX_LOCAL_PEERS};
pub use self::peer_info::PeerInfo;
use crate::memory::heap::{Heap, HeapFile, Mapping};
use crate::{Error, Kind, Result, bail};

pub struct Host {
    pub pe: u32,
    /// For each PE of the job, the lowest PE of its host.
    pub leaders: Vec<u32>,
    /// False if all PEs of the job reach each other by mapped memory.
    pub uses_network: bool,
    /// Whether more PEs share this one's cores than there are cores.
    pub oversubscribed: bool,
    /// Random for each world, and the same on all its PEs. It tells the job's traffic from a stranger's.
    pub token: u64,
    local_peers: Vec<LocalPeer>,
    rank: usize,
    /// For each PE of the job, its rank here if it is reached by mapped memory.
    mapped_ranks: Vec<Option<u16>>,
}

impl Host {
    /// Takes every PE's info and the writing end of this PE's doorbell, and returns this PE's heap too.
    /// Without `maps_others`, only the control areas of the other local heaps are mapped.
    pub fn new(
        pe: u32,
        infos: &[PeerInfo],
        maps_others: bool,
        file: HeapFile,
        doorbell: OwnedFd,
    ) -> Result<(Host, Arc<Heap>)> {
        let own = &infos[pe as usize];
        let mut first_on_host = FxHashMap::default();
        let leaders = (0..).zip(infos).map(|(pe, info)| *first_on_host.entry(info.host).or_insert(pe)).collect();
        let members: Vec<u32> = (0..).zip(infos).filter(|(_, info)| info.host == own.host).map(|(pe, _)| pe).collect();
        if members.len() > MAX_LOCAL_PEERS {
            bail!(Configuration, "{} PEs are on one host, but the limit is {MAX_LOCAL_PEERS}", members.len());
        }
        let rank = members.partition_point(|&member| member < pe);
        let bounds: Vec<_> = members.iter().map(|&member| infos[member as usize].bounds).collect();
        let sharing = file.sharing(&bounds, maps_others);
        let heap = Heap::new(file, sharing)?;
        let mut mapped_ranks = vec![None; infos.len()];
        let mut local_peers = Vec::new();
        for (index, &member) in members.iter().enumerate() {
            if member != pe {
                let len = if maps_others { sharing.len_of(bounds[index]) } else { CONTROL_BYTES };
                local_peers.push(open_local_peer(member, index, &infos[member as usize], len)?);
            }
            if member == pe || maps_others {
                mapped_ranks[member as usize] = Some(index as u16);
            }
        }
        local_peers.insert(rank, LocalPeer { pe, rank, heap: heap.mapping().clone(), doorbell });
        let host = Host {
            pe,
            leaders,
            uses_network: members.len() < infos.len() || !maps_others,
            oversubscribed: infos.iter().filter(|info| info.shares_cores_with(own)).count() > own.cores.into(),
            token: infos[0].nonce,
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

    /// Every PE of this host by rank, this one included, whether its heap is mapped or not.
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

fn open_local_peer(pe: u32, rank: usize, info: &PeerInfo, len: usize) -> Result<LocalPeer> {
    let failed = |cause| {
        let error = match cause {
            Errno::NOENT | Errno::NXIO | Errno::SRCH => {
                Error::new(Kind::Network, format!("PE {pe} ended while the job started"))
            }
            _ => Error::system(&format!("open the memory of PE {pe}"), cause),
        };
        error.blaming([pe])
    };
    let file = info.heap.open(OFlags::RDWR).map_err(failed)?;
    let heap = Arc::new(Mapping::new(&file, len.min(fstat(&file).map_err(failed)?.st_size as usize))?);
    Ok(LocalPeer { pe, rank, heap, doorbell: info.doorbell.open(OFlags::WRONLY).map_err(failed)? })
}
