//! The owner's side: it carries out frames, and keeps the lock of each of its parts.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::frame::{self, EXCLUSIVE, Header, LOCK, UNLOCK, UNLOCKED};
use crate::comm::{Replies, Service};
use crate::memory::heap::{BlockId, Heap};
use crate::transport::Tag;
use crate::{Error, Kind, Result};

/// A readers-writer lock that is granted strictly in order of arrival, so nobody starves.
#[derive(Default)]
struct Lock {
    /// The PE and the request's number.
    holders: Vec<(u32, u64)>,
    exclusive: bool,
    waiting: VecDeque<Request>,
}

struct Request {
    source: u32,
    tag: Tag,
    header: Header,
    frame: Vec<u8>,
}

impl Lock {
    fn admits(&self, header: &Header) -> bool {
        self.holders.is_empty() || (!self.exclusive && header.lock != EXCLUSIVE)
    }
}

pub struct ArrayService {
    heap: Arc<Heap>,
    /// A lock that nobody holds has no entry.
    locks: FxHashMap<BlockId, Lock>,
}

impl ArrayService {
    pub fn new(heap: Arc<Heap>) -> Self {
        ArrayService { heap, locks: FxHashMap::default() }
    }
}

impl Service for ArrayService {
    fn serve(&mut self, source: u32, tag: Tag, body: &[u8], replies: &mut Replies) -> Result<()> {
        let (header, _) = Header::parse(body).map_err(|error| blame(source, error))?;
        let contended = header.lock != UNLOCKED && self.locks.contains_key(&header.block);
        if header.action < LOCK && !contended {
            return answer(&self.heap, source, tag, body, replies);
        }
        let lock = self.locks.entry(header.block).or_default();
        if header.action == UNLOCK {
            lock.holders.retain(|&holder| holder != (source, header.first));
            let is_withdrawn = |request: &Request| (request.source, request.tag.context) == (source, header.first);
            if let Some(request) =
                lock.waiting.iter().position(is_withdrawn).and_then(|place| lock.waiting.remove(place))
            {
                // The sender's mailbox keeps a place for each request until it is answered.
                replies.answer(source, request.tag, Vec::new());
            }
        } else {
            lock.waiting.push_back(Request { source, tag, header, frame: body.to_vec() });
        }
        while lock.waiting.front().is_some_and(|request| lock.admits(&request.header))
            && let Some(Request { source, tag, header, frame }) = lock.waiting.pop_front()
        {
            if header.action == LOCK {
                lock.holders.push((source, tag.context));
                lock.exclusive = header.lock == EXCLUSIVE;
                replies.answer(source, tag, Vec::new());
            } else {
                answer(&self.heap, source, tag, &frame, replies)?;
            }
        }
        if lock.holders.is_empty() {
            self.locks.remove(&header.block);
        }
        Ok(())
    }
}

fn answer(heap: &Heap, source: u32, tag: Tag, body: &[u8], replies: &mut Replies) -> Result<()> {
    match heap.block(Header::parse(body)?.0.block) {
        Some(block) => {
            replies.answer(source, tag, frame::carry_out(block.span(), body).map_err(|error| blame(source, error))?)
        }
        None => replies.refuse(source, tag),
    }
    Ok(())
}

fn blame(source: u32, cause: Error) -> Error {
    Error::new(Kind::Communication, format!("an array operation from PE {source} failed: {cause}")).blaming([source])
}
