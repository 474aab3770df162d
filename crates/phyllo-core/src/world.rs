//! The world, which owns the registries and wires the services.
//!
//! It starts in three steps (`Prepared`, `Mapped`, `World`). Between them, the PEs allgather what the last step gave each.

use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;

use rustix::pipe::{PipeFlags, pipe_with};

use crate::collectives::{Collectives, Team};
use crate::comm::{Comm, Executor, Queues};
use crate::containers::array::Array;
use crate::memory::heap::{Heap, HeapFile, HeapSettings};
use crate::memory::host::{Host, MAX_LOCAL_PEERS, PeerInfo};
use crate::memory::window::Window;
use crate::registry::Registry;
use crate::rma;
use crate::transport::ofi::{Fabric, FabricSettings, LocalEndpoint};
use crate::transport::{TransportSetting, shm};
use crate::{Error, Result, bail, ports};

pub struct World {
    pub comm: Rc<Comm>,
    pub executor: Executor,
    pub collectives: Collectives,
    pub teams: Registry<Team>,
    pub windows: Registry<Window>,
    pub arrays: Registry<Array>,
}

impl World {
    /// Drops the tasks, stops the threads and closes the fabric. It waits for no peer.
    pub fn close(self) {
        drop(self.executor);
        self.comm.close();
    }
}

pub struct Settings {
    pub pe: u32,
    pub size: u32,
    pub transport: TransportSetting,
    pub fabric: FabricSettings,
    pub heap: HeapSettings,
    pub survivable: bool,
}

/// A PE that has made its heap's file and its doorbell, and knows no other PE yet.
pub struct Prepared {
    settings: Settings,
    heap: HeapFile,
    /// The pipe's reading and writing ends.
    doorbell: (OwnedFd, OwnedFd),
    info: PeerInfo,
}

impl Prepared {
    pub fn new(settings: Settings) -> Result<Prepared> {
        if settings.pe >= settings.size {
            bail!(Topology, "there is no PE {} in a job of {}", settings.pe, settings.size);
        }
        let heap = HeapFile::new(
            settings.pe,
            MAX_LOCAL_PEERS.min(settings.size as usize),
            settings.heap,
            shm::reserved_bytes,
        )?;
        let doorbell =
            pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).map_err(|cause| Error::system("make a pipe", cause))?;
        let info = PeerInfo::new(&heap, &doorbell.1, settings.transport as u32)?;
        Ok(Prepared { settings, heap, doorbell, info })
    }

    /// What the other PEs need to find this one.
    pub fn info(&self) -> &[u8] {
        bytemuck::bytes_of(&self.info)
    }

    /// `infos` has every PE's, in order.
    pub fn map_peers(self, infos: &[Vec<u8>]) -> Result<Mapped> {
        let Prepared { settings, heap, doorbell: (doorbell, ringer), .. } = self;
        if infos.len() != settings.size as usize {
            bail!(Topology, "{} PEs answered, but the job has {}", infos.len(), settings.size);
        }
        let infos = infos.iter().enumerate().map(|(pe, info)| PeerInfo::parse(pe, info)).collect::<Result<Vec<_>>>()?;
        settings.transport.check(&infos)?;
        let (host, heap) =
            Host::new(settings.pe, &infos, settings.transport != TransportSetting::Fabric, heap, ringer)?;
        heap.commit_initial()?;
        let host = Arc::new(host);
        let fabric = host.uses_network.then(|| LocalEndpoint::open(host.clone(), &settings.fabric)).transpose()?;
        Ok(Mapped { settings, heap, doorbell, host, fabric })
    }
}

/// A PE that has mapped its local peers, and opened the fabric if the job needs it.
pub struct Mapped {
    settings: Settings,
    heap: Arc<Heap>,
    doorbell: OwnedFd,
    host: Arc<Host>,
    fabric: Option<LocalEndpoint>,
}

impl Mapped {
    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn provider(&self) -> Option<String> {
        self.fabric.as_ref().map(|fabric| fabric.provider().to_owned())
    }

    /// This PE's address on the fabric; none on every PE if the job does without.
    pub fn address(&self) -> Option<Vec<u8>> {
        self.fabric.as_ref().map(|fabric| fabric.address.clone())
    }

    /// `addresses` has every PE's, in order. The progress thread calls `wake` when a sleeping main thread has work.
    pub fn start(self, addresses: &[Vec<u8>], wake: Box<dyn Fn() + Send>) -> Result<World> {
        let fabric = self.fabric.map(|fabric| Fabric::connect(fabric, addresses)).transpose()?;
        let mut queues = Queues::new(self.host.clone(), fabric);
        queues.add_service(ports::RMA, rma::Service::new(self.heap.clone(), self.host.clone()));
        let collectives = Collectives::new(self.settings.transport != TransportSetting::Fabric);
        queues.add_service(ports::COLLECTIVES, collectives.service(self.host.clone()));
        let comm = Rc::new(Comm::start(self.heap, queues, self.doorbell, self.settings.survivable, wake)?);
        let (teams, windows, arrays) = Default::default();
        Ok(World { executor: Executor::new(comm.clone()), comm, collectives, teams, windows, arrays })
    }
}
