//! Frames that wait for credit, in order for each peer.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::Result;
use crate::transport::Tag;

#[derive(Default)]
pub struct Backlog {
    /// A peer has an entry only while frames wait for it.
    queues: FxHashMap<u32, VecDeque<(Tag, Vec<u8>)>>,
    bytes: usize,
}

impl Backlog {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    #[inline]
    pub fn holds(&self, pe: u32) -> bool {
        !self.is_empty() && self.queues.contains_key(&pe)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn push(&mut self, pe: u32, tag: Tag, body: Vec<u8>) {
        self.bytes += body.len();
        self.queues.entry(pe).or_default().push_back((tag, body));
    }

    /// Sends each peer's frames until `try_send` refuses one. True if any frame went.
    pub fn drain(&mut self, mut try_send: impl FnMut(u32, Tag, &[u8]) -> Result<bool>) -> Result<bool> {
        let mut any = false;
        for (&pe, queue) in &mut self.queues {
            while let Some((tag, body)) = queue.front()
                && try_send(pe, *tag, body)?
            {
                self.bytes -= body.len();
                queue.pop_front();
                any = true;
            }
        }
        self.queues.retain(|_, queue| !queue.is_empty());
        Ok(any)
    }
}
