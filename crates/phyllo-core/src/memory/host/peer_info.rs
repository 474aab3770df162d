//! What each PE publishes at the start, from which the others find their local peers.

use std::hash::BuildHasher;
use std::os::fd::{AsRawFd, OwnedFd};

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxBuildHasher;
use rustix::fs::{Mode, OFlags, fstat, open, stat};
use rustix::process::{DumpableBehavior, dumpable_behavior, geteuid};
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::memory::heap::{Bounds, HeapFile};
use crate::{Error, Kind, Result};

/// A descriptor that a local peer opens again through /proc.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SharedFile {
    inode: u64,
    pid: u32,
    descriptor: i32,
}

impl SharedFile {
    fn new(file: &OwnedFd) -> rustix::io::Result<SharedFile> {
        Ok(SharedFile { inode: fstat(file)?.st_ino, pid: std::process::id(), descriptor: file.as_raw_fd() })
    }

    pub fn open(self, access: OFlags) -> rustix::io::Result<OwnedFd> {
        // If the owner has left, its descriptor's number may now mean some other file.
        let check = |inode| if inode == self.inode { Ok(()) } else { Err(rustix::io::Errno::NOENT) };
        let path = format!("/proc/{}/fd/{}", self.pid, self.descriptor);
        check(stat(&path)?.st_ino)?;
        let file = open(&path, access | OFlags::CLOEXEC | OFlags::NONBLOCK, Mode::empty())?;
        check(fstat(&file)?.st_ino).map(|()| file)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct PeerInfo {
    /// The same for PEs under one kernel, which share its cores.
    machine: u64,
    /// The same for PEs that can map each other's memory and share a network.
    pub host: u64,
    /// Random. PE 0's is the job's token.
    pub nonce: u64,
    pub heap: SharedFile,
    pub bounds: Bounds,
    pub doorbell: SharedFile,
    /// The first core on which the PE may run, and how many it may use.
    first_core: u16,
    pub cores: u16,
    /// A setting of a higher layer, on which all PEs must agree.
    pub setting: u32,
}

impl PeerInfo {
    pub fn new(heap: &HeapFile, doorbell: &OwnedFd, setting: u32) -> Result<PeerInfo> {
        let describe = || -> std::io::Result<PeerInfo> {
            let mut nonce = [0; 8];
            rustix::rand::getrandom(&mut nonce, rustix::rand::GetRandomFlags::empty())?;
            let nonce = u64::from_ne_bytes(nonce);
            let machine = FxBuildHasher.hash_one(std::fs::read("/proc/sys/kernel/random/boot_id")?);
            let namespaces =
                ["pid", "net", "user"].map(|name| std::fs::read_link(format!("/proc/self/ns/{name}")).ok());
            let (heap, bounds) = (SharedFile::new(&heap.file)?, heap.bounds);
            let mappable = dumpable_behavior()? == DumpableBehavior::Dumpable && heap.open(OFlags::RDWR).is_ok();
            let host = if mappable { FxBuildHasher.hash_one((machine, namespaces, geteuid().as_raw())) } else { nonce };
            let affinity = sched_getaffinity(None)?;
            let first_core = (0..CpuSet::MAX_CPU).position(|core| affinity.is_set(core)).unwrap_or(0) as u16;
            let (doorbell, cores) = (SharedFile::new(doorbell)?, affinity.count() as u16);
            Ok(PeerInfo { machine, host, nonce, heap, bounds, doorbell, first_core, cores, setting })
        };
        describe().map_err(|cause| Error::system("identify this host", cause))
    }

    pub fn parse(pe: usize, bytes: &[u8]) -> Result<PeerInfo> {
        bytemuck::try_pod_read_unaligned(bytes).map_err(|_| {
            Error::new(Kind::Configuration, format!("PE {pe} runs another version of Phyllo")).blaming([pe as u32])
        })
    }

    pub fn shares_cores_with(&self, other: &PeerInfo) -> bool {
        let end = |info: &PeerInfo| u32::from(info.first_core) + u32::from(info.cores);
        self.machine == other.machine
            && u32::from(self.first_core) < end(other)
            && u32::from(other.first_core) < end(self)
    }
}
