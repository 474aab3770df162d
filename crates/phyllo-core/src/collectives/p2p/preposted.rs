//! Pre-posted buffers, which spare the first pieces of a step their clear-to-send. Over TCP that frame costs a tenth
//! of what its piece does, so a receiver keeps memory for each of its regular senders.

use std::rc::Rc;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use phyllo_fabric::RemoteKey;
use rustc_hash::FxHashMap;

use super::link::Link;
use crate::Result;
use crate::memory::heap::Block;
use crate::registry::next_id;
use crate::transport::ofi::PIECE_BYTES;

/// One for the reduce-scatter of an allreduce, and one for its allgather.
const SLOTS: usize = 2;
/// For all of a PE's teams together. The first senders get them, and a team's end frees its own.
const MOST_BUFFERS: usize = 16;

/// Where a piece may be written, and the number that signals its arrival. All zeros stands for none.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Destination {
    base: u64,
    key: u64,
    pub offset: u64,
    pub signal: u64,
}

impl Destination {
    pub fn new(RemoteKey { base, key }: RemoteKey, offset: usize) -> Destination {
        Destination { base, key, offset: offset as u64, signal: next_id() }
    }

    pub fn window(self) -> Option<RemoteKey> {
        (self.signal != 0).then_some(RemoteKey { base: self.base, key: self.key })
    }
}

pub type Destinations = [Destination; SLOTS];

/// The slots of one buffer. Both ends use them in order, and so agree on where each piece goes.
struct Slots {
    destinations: Destinations,
    used: usize,
}

impl Slots {
    /// The slots count as used until the next `renew`, by which time the sender knows of them.
    fn new(destinations: Destinations) -> Slots {
        Slots { destinations, used: SLOTS }
    }

    fn take(&mut self) -> Option<Destination> {
        self.destinations.get(self.used).copied().inspect(|_| self.used += 1)
    }
}

struct OwnBuffer {
    slots: Slots,
    block: Arc<Block>,
    _counted: Rc<()>,
}

/// One team's buffers, by the world PE at the other end.
#[derive(Default)]
pub struct Preposted {
    own: FxHashMap<u32, OwnBuffer>,
    remote: FxHashMap<u32, Slots>,
}

impl Preposted {
    /// Frees every slot. Call it only when all members have finished the step before.
    pub fn renew(&mut self) {
        let own = self.own.values_mut().map(|buffer| &mut buffer.slots);
        own.chain(self.remote.values_mut()).for_each(|slots| slots.used = 0);
    }

    /// Makes a buffer for a sender that has none, if there may be another. The sender must `learn` the result.
    pub fn post_for(&mut self, link: &Link, pe: u32) -> Result<Destinations> {
        let count = &link.scratch.pool.preposted;
        // On providers without signals a buffer would lock the program's memory, and a clear-to-send is cheap.
        if self.own.contains_key(&pe)
            || Rc::strong_count(count) > MOST_BUFFERS
            || !link.comm.queues().fabric()?.has_signals()
        {
            return Ok(Destinations::default());
        }
        let block = link.comm.heap.allocate_scratch(SLOTS * PIECE_BYTES)?;
        let Some(window) = link.expose(&block)? else { return Ok(Destinations::default()) };
        let destinations = std::array::from_fn(|slot| Destination::new(window, slot * PIECE_BYTES));
        self.own.insert(pe, OwnBuffer { slots: Slots::new(destinations), block, _counted: count.clone() });
        Ok(destinations)
    }

    pub fn learn(&mut self, pe: u32, destinations: Destinations) {
        if destinations[0].window().is_some() {
            self.remote.insert(pe, Slots::new(destinations));
        }
    }

    /// The slot for the next piece from `pe`, with its block, if one is free.
    pub fn next_from(&mut self, pe: u32) -> Option<(Destination, Arc<Block>)> {
        self.own.get_mut(&pe).and_then(|buffer| Some((buffer.slots.take()?, buffer.block.clone())))
    }

    pub fn next_to(&mut self, pe: u32) -> Option<Destination> {
        self.remote.get_mut(&pe)?.take()
    }

    pub fn into_blocks(self) -> impl Iterator<Item = Arc<Block>> {
        self.own.into_values().map(|buffer| buffer.block)
    }
}
