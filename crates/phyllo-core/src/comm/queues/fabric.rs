//! What the command queues do only in a job that uses libfabric.

use super::Queues;
use super::port::{self, Replies, Service};
use crate::transport::ofi::{Fabric, Ticket, Work, decode_notice, encode_notice};
use crate::transport::{Tag, Transport, VirtualChannel};
use crate::{Error, Kind, Result, bail};

/// Takes a local peer's word that the job has failed.
pub struct FailureService;

impl Service for FailureService {
    fn serve(&mut self, source: u32, _: Tag, body: &[u8], _: &mut Replies) -> Result<()> {
        Err(decode_notice(source, body))
    }
}

impl Queues {
    pub fn fabric(&mut self) -> Result<&mut Fabric> {
        match &mut self.transports.fabric {
            Some(fabric) => Ok(fabric),
            None => bail!(Runtime, "this world has no open fabric"),
        }
    }

    /// Starts the read, write or atomic that `prepare` gives. None while there is no room for it.
    pub fn start_on_fabric(
        &mut self,
        pe: u32,
        prepare: impl FnOnce(&mut Fabric) -> Result<Work>,
    ) -> Result<Option<Ticket>> {
        if self.failure.is_some() || !self.fabric()?.has_room(pe) {
            return Ok(None);
        }
        let work = prepare(self.fabric()?)?;
        let bytes = match &work {
            Work::Write(.., range) | Work::Signal(.., range, _) | Work::Read(.., range) => range.len(),
            _ => 8,
        };
        self.count(pe, bytes);
        let ticket = self.fabric()?.start(pe, work);
        Ok(self.or_fail(ticket))
    }

    /// Tells the other PEs why the job has failed, as far as they can be reached.
    pub fn announce(&mut self, failure: &Error) {
        let transports = &mut self.transports;
        let (Some(fabric), host) = (&mut transports.fabric, &transports.host) else { return };
        let notice = match failure.kind {
            Kind::Network => failure.clone(),
            _ => Error::new(Kind::Network, format!("PE {} failed: {failure}", host.pe)).blaming([host.pe]),
        };
        fabric.announce(&notice);
        let (tag, body) = (Tag { port: port::FAILURE, ..Tag::default() }, encode_notice(&notice));
        for local_peer in host.local_peers().iter().filter(|peer| peer.pe != host.pe && host.mapped(peer.pe).is_some())
        {
            // One whose queue is full learns of it when this PE goes.
            let _ = transports.shm.try_send(local_peer.pe, VirtualChannel::Native, tag, &body);
        }
    }
}
