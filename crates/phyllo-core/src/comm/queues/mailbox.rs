//! Frames that wait for a task: unexpected messages, as MPI calls them, and the answers to requests.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::comm::service::FREED;
use crate::transport::Tag;
use crate::{Error, Kind, Result};

/// Where the answer to a request will be put. If the requester drops this, the answer is dropped as it arrives.
#[derive(Clone, Default)]
pub struct Reply(Arc<Mutex<Option<Result<Vec<u8>>>>>);

impl Reply {
    #[inline]
    pub fn take(&self) -> Result<Option<Vec<u8>>> {
        self.0.lock().take().transpose()
    }
}

#[derive(Default)]
struct Context {
    /// By source and step.
    queues: FxHashMap<(u32, u32), VecDeque<Vec<u8>>>,
    /// The tasks that the next frame wakes.
    wakers: Vec<Waker>,
}

#[derive(Default)]
pub struct Mailbox {
    contexts: FxHashMap<u64, Context>,
    /// How many frames all the contexts hold.
    frames: usize,
    /// By the request's number. Every request is answered, so none stays here.
    unanswered: FxHashMap<u64, Reply>,
}

impl Mailbox {
    /// Frames and open requests together.
    pub fn entries(&self) -> usize {
        self.frames + self.unanswered.len()
    }

    #[inline]
    pub(super) fn deliver(&mut self, source: u32, tag: Tag, body: &[u8]) {
        let context = self.contexts.entry(tag.context).or_default();
        context.queues.entry((source, tag.step)).or_default().push_back(body.to_vec());
        context.wakers.drain(..).for_each(Waker::wake);
        self.frames += 1;
    }

    /// The oldest frame with this source and tag.
    #[inline]
    pub fn take(&mut self, source: u32, tag: Tag) -> Option<Vec<u8>> {
        if self.frames == 0 {
            return None;
        }
        let frame = self.contexts.get_mut(&tag.context)?.queues.get_mut(&(source, tag.step))?.pop_front()?;
        self.frames -= 1;
        Some(frame)
    }

    pub fn wake_on_frame(&mut self, context: u64, waker: &Waker) {
        let wakers = &mut self.contexts.entry(context).or_default().wakers;
        if !wakers.iter().any(|known| known.will_wake(waker)) {
            wakers.push(waker.clone());
        }
    }

    /// Drops all that is kept for a context.
    pub fn forget(&mut self, context: u64) {
        if let Some(context) = self.contexts.remove(&context) {
            self.frames -= context.queues.values().map(VecDeque::len).sum::<usize>();
        }
    }

    pub fn expect_reply(&mut self, request: u64) -> Reply {
        self.unanswered.entry(request).or_default().clone()
    }

    #[inline]
    pub(super) fn deliver_reply(&mut self, source: u32, tag: Tag, body: &[u8]) {
        if let Some(reply) = self.unanswered.remove(&tag.context) {
            *reply.0.lock() = Some(if tag.step == FREED { Err(freed(source)) } else { Ok(body.to_vec()) });
        }
    }
}

#[cold]
fn freed(pe: u32) -> Error {
    Error::new(Kind::Runtime, format!("an operation reached PE {pe} after its memory there was freed")).blaming([pe])
}
