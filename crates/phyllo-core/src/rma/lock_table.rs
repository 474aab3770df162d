//! The readers-writer locks of this PE's blocks. Each is granted strictly in order of arrival, so nobody starves.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::request::{Header, LOCK, LockMode};
use crate::memory::heap::BlockId;
use crate::transport::Tag;

/// A request that needs a lock.
pub struct Waiter {
    pub source: u32,
    pub tag: Tag,
    pub header: Header,
    pub data: Vec<u8>,
}

#[derive(Default)]
struct Lock {
    /// Each holder's PE, and the number of its request.
    holders: Vec<(u32, u64)>,
    exclusive: bool,
    waiting: VecDeque<Waiter>,
}

/// A lock that nobody holds or waits for has no entry.
#[derive(Default)]
pub struct LockTable(FxHashMap<BlockId, Lock>);

impl LockTable {
    pub fn is_free(&self, block: BlockId) -> bool {
        !self.0.contains_key(&block)
    }

    pub fn enqueue(&mut self, waiter: Waiter) {
        self.0.entry(waiter.header.block).or_default().waiting.push_back(waiter);
    }

    /// Ends a hold. If the lock was never granted, this withdraws the request and returns it.
    pub fn release(&mut self, block: BlockId, holder: (u32, u64)) -> Option<Waiter> {
        let lock = self.0.get_mut(&block)?;
        lock.holders.retain(|&other| other != holder);
        let place = lock.waiting.iter().position(|waiter| (waiter.source, waiter.tag.context) == holder)?;
        lock.waiting.remove(place)
    }

    /// The oldest waiter, if it may have the lock. A `LOCK` keeps it, and any other must be executed at once.
    pub fn admit(&mut self, block: BlockId) -> Option<Waiter> {
        let lock = self.0.get_mut(&block)?;
        let Some(first) = lock.waiting.front() else {
            if lock.holders.is_empty() {
                self.0.remove(&block);
            }
            return None;
        };
        let exclusive = first.header.lock == LockMode::Exclusive as u8;
        if !lock.holders.is_empty() && (lock.exclusive || exclusive) {
            return None;
        }
        if first.header.action == LOCK {
            lock.holders.push((first.source, first.tag.context));
            lock.exclusive = exclusive;
        }
        lock.waiting.pop_front()
    }
}
