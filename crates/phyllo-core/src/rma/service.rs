//! The target's side: it executes requests and keeps the locks, on whichever thread makes progress.

use std::sync::Arc;

use super::execute::execute;
use super::lock_table::{LockTable, Waiter};
use super::request::{Header, LOCK, LockMode, UNLOCK};
use crate::comm::{self, Replies};
use crate::memory::heap::Heap;
use crate::memory::host::Host;
use crate::transport::Tag;
use crate::{Error, Kind, Result};

pub struct Service {
    heap: Arc<Heap>,
    host: Arc<Host>,
    locks: LockTable,
}

impl Service {
    pub fn new(heap: Arc<Heap>, host: Arc<Host>) -> Self {
        Service { heap, host, locks: LockTable::default() }
    }

    fn answer(&self, source: u32, tag: Tag, header: &Header, data: &[u8], replies: &mut Replies) -> Result<()> {
        if header.action == LOCK {
            replies.answer(source, tag, Vec::new());
        } else if let Some(block) = self.heap.block(header.block) {
            replies.answer(source, tag, execute(block.span(), header, data).map_err(|cause| blame(source, cause))?);
            // A `waitUntil` on this PE may be waiting for what was just written.
            self.host.own().ring_if_watching();
        } else {
            replies.refuse(source, tag);
        }
        Ok(())
    }
}

impl comm::Service for Service {
    fn serve(&mut self, source: u32, tag: Tag, body: &[u8], replies: &mut Replies) -> Result<()> {
        let (header, data) = Header::parse(body).map_err(|cause| blame(source, cause))?;
        let may_go_ahead = header.lock == LockMode::None as u8 || self.locks.is_free(header.block);
        if header.action == UNLOCK {
            if let Some(withdrawn) = self.locks.release(header.block, (source, header.lock_request)) {
                // The origin's mailbox keeps an entry for each request until its reply comes.
                replies.answer(source, withdrawn.tag, Vec::new());
            }
        } else if header.action != LOCK && may_go_ahead {
            return self.answer(source, tag, &header, data, replies);
        } else {
            self.locks.enqueue(Waiter { source, tag, header, data: data.to_vec() });
        }
        while let Some(Waiter { source, tag, header, data }) = self.locks.admit(header.block) {
            self.answer(source, tag, &header, &data, replies)?;
        }
        Ok(())
    }
}

fn blame(source: u32, cause: Error) -> Error {
    Error::new(Kind::Communication, format!("a one-sided operation from PE {source} failed: {cause}")).blaming([source])
}
