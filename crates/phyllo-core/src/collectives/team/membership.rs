//! Joining and leaving teams.

use std::rc::Rc;
use std::sync::Arc;

use phyllo_kernels::span::Span;

use super::backend::Builtin;
use super::member::Team;
use crate::collectives::algorithms::shm_barrier::{MOST_MEMBERS, Table};
use crate::collectives::algorithms::{Limits, Selector};
use crate::collectives::check::{Histories, HistoryService};
use crate::collectives::p2p::{Endpoint, ScratchPool};
use crate::comm::Comm;
use crate::memory::host::{Host, LocalPeer};
use crate::{Result, bail};

/// What the teams of one world share.
pub struct Collectives {
    histories: Histories,
    pool: Rc<ScratchPool>,
    /// False if even PEs of one host reach each other through the fabric.
    maps_local_peers: bool,
}

impl Collectives {
    pub fn new(maps_local_peers: bool) -> Collectives {
        Collectives { histories: Histories::default(), pool: Rc::default(), maps_local_peers }
    }

    pub fn service(&self, host: Arc<Host>) -> HistoryService {
        HistoryService { histories: self.histories.clone(), host }
    }

    /// Local. `context` is the same on all members, and `pes` are their world PEs by rank.
    pub fn join(&self, comm: &Rc<Comm>, context: u64, pes: Vec<u32>) -> Result<Team> {
        let host = &comm.host;
        pes.iter().try_for_each(|&pe| host.check_pe(pe))?;
        let Some(rank) = pes.iter().position(|&pe| pe == host.pe) else {
            bail!(Topology, "PE {} is not a member of this team", host.pe);
        };
        let host_of = |&pe: &u32| if self.maps_local_peers { host.leaders[pe as usize] } else { pe };
        let (hosts, history) = (Vec::from_iter(pes.iter().map(host_of)), self.histories.of(context));
        let p2p = Endpoint::new(comm.clone(), context, &pes, history.clone(), self.pool.clone());
        let backend = Builtin { p2p, selector: Selector::new(&pes, &hosts, rank, Limits::for_hosts(&hosts)) };
        let team = Team::new(backend, context, pes, rank, history);
        // Members that share cores would only spin in each other's way.
        if let Some(first) = team.barrier_owner(host).filter(|_| rank == 0 && !host.oversubscribed) {
            Table::new(first.barriers())?.open(context, team.size())?;
        }
        Ok(team)
    }

    /// Local, after the team's last collective.
    pub fn leave(&self, host: &Host, team: &Team) -> Result<()> {
        self.histories.forget(team.context);
        let Some(first) = team.barrier_owner(host) else { return Ok(()) };
        Table::new(first.barriers()).map(|table| table.leave(team.context))
    }
}

impl Team {
    /// The first member, in whose heap the shared-memory barrier lies, if the team may have one.
    fn barrier_owner<'a>(&self, host: &'a Host) -> Option<&'a LocalPeer> {
        let qualifies = self.size() <= MOST_MEMBERS && self.pes.iter().all(|&pe| host.mapped(pe).is_some());
        host.mapped(self.pes[0]).filter(|_| qualifies)
    }

    /// The memory of the team's shared-memory barrier, if it has one. Call it only after a step.
    pub fn shm_barrier<'a>(&self, host: &'a Host) -> Result<Option<Span<'a>>> {
        self.barrier_owner(host).map_or(Ok(None), |first| Table::new(first.barriers())?.find(self.context))
    }
}
