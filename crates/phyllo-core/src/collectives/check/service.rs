//! Requests about a team's history. A service answers them, so they work while the target's JavaScript is busy.

use std::sync::Arc;

use super::history::Histories;
use super::signature::corrupt;
use crate::comm::{Comm, Replies, Reply, Service, port};
use crate::memory::host::Host;
use crate::transport::{MAX_BODY, Tag};
use crate::{Error, Kind, Result, ports};

/// The step of a frame that gives a team up. Any other frame for the service asks for a report.
const ABANDON: u32 = 1;
/// The step of a mailbox frame that nobody reads. It wakes a parked task, which then finds that its team has failed.
const WAKE: u32 = u32::MAX;

/// Asks a member for its report on the team of `context`.
pub fn inquire(comm: &Comm, context: u64, pe: u32) -> Result<Reply> {
    comm.request(pe, ports::COLLECTIVES, &context.to_le_bytes()).map(|(_, reply)| reply)
}

/// Makes the running collective and all later ones of a team fail on `pes`.
pub fn abandon(comm: &Comm, context: u64, pes: &[u32], message: &str, culprits: &[u32]) -> Result<()> {
    let culprits = &culprits[..culprits.len().min(u8::MAX.into())];
    let count = [culprits.len() as u8];
    let mut body = [&context.to_le_bytes()[..], &count, bytemuck::cast_slice(culprits), message.as_bytes()].concat();
    body.truncate(MAX_BODY);
    pes.iter().try_for_each(|&pe| {
        comm.post(pe, Tag { port: ports::COLLECTIVES, context: 0, step: ABANDON }, &body)?;
        comm.post(pe, Tag { port: port::MAILBOX, context, step: WAKE }, &[])
    })
}

pub struct HistoryService {
    pub histories: Histories,
    pub host: Arc<Host>,
}

impl Service for HistoryService {
    fn serve(&mut self, source: u32, tag: Tag, body: &[u8], replies: &mut Replies) -> Result<()> {
        let (&context, body) = body.split_first_chunk().ok_or_else(|| corrupt(source))?;
        let context = u64::from_le_bytes(context);
        if tag.step != ABANDON {
            let history = self.histories.find(context).unwrap_or_default();
            replies.answer(source, tag, history.report(!self.host.own().is_computing()).into_bytes());
            return Ok(());
        }
        let (&count, body) = body.split_first().ok_or_else(|| corrupt(source))?;
        let (culprits, message) = body.split_at_checked(4 * usize::from(count)).ok_or_else(|| corrupt(source))?;
        let failure = Error::new(Kind::Communication, String::from_utf8_lossy(message));
        self.histories.of(context).fail(failure.blaming(culprits.chunks_exact(4).map(bytemuck::pod_read_unaligned)));
        Ok(())
    }
}
