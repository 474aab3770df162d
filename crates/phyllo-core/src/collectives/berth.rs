//! Standing grants. Over TCP a grant costs a tenth of what its piece does, so a receiver keeps memory for the first
//! pieces from each of its regular senders. All of it is free after an exchange of headers, since the receiver has
//! by then finished the step before.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use phyllo_fabric::Window;
use rustc_hash::FxHashMap;

use super::Call;
use crate::Result;
use crate::memory::heap::Block;
use crate::registry::next_id;
use crate::transport::ofi::PIECE_BYTES;

/// Enough for one piece up the tree and one down.
const PIECES: usize = 2;
/// For all of a PE's teams together. The first senders get them, and a team's end frees its own.
const MOST_BERTHS: usize = 16;

/// Where a piece may be written, and the number that signals its arrival. No grant is all zeros.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Grant {
    base: u64,
    key: u64,
    pub offset: u64,
    pub signal: u64,
}

impl Grant {
    pub fn new(Window { base, key }: Window, offset: usize) -> Grant {
        Grant { base, key, offset: offset as u64, signal: next_id() }
    }

    pub fn window(self) -> Option<Window> {
        (self.signal != 0).then_some(Window { base: self.base, key: self.key })
    }
}

pub type Standing = [Grant; PIECES];

/// Both ends count the pieces alike.
struct Berth {
    grants: Standing,
    /// The term in which it was last used, and how many of the grants were.
    term: u64,
    used: usize,
}

impl Berth {
    /// It serves from the next term on.
    fn new(grants: Standing, call: &Call) -> Berth {
        Berth { grants, term: call.team.berths.term.get(), used: PIECES }
    }

    fn take(&mut self, call: &Call) -> Option<Grant> {
        let term = call.team.berths.term.get();
        if std::mem::replace(&mut self.term, term) != term {
            self.used = 0;
        }
        self.grants.get(self.used).copied().inspect(|_| self.used += 1)
    }
}

/// Has one more owner for each berth.
pub type Census = Rc<()>;

struct OwnBerth {
    berth: Berth,
    block: Arc<Block>,
    _counted: Census,
}

/// A team's, by the world PE at the other end.
#[derive(Default)]
pub struct Berths {
    term: Cell<u64>,
    own: RefCell<FxHashMap<u32, OwnBerth>>,
    others: RefCell<FxHashMap<u32, Berth>>,
}

impl Berths {
    /// For each step that begins with an exchange of headers.
    pub fn renew(&self) {
        self.term.set(self.term.get() + 1);
    }

    pub fn take_blocks(&self) -> impl Iterator<Item = Arc<Block>> {
        self.own.take().into_values().map(|own| own.block)
    }
}

impl Call {
    /// At the receiver, makes a berth for a sender that has none, if it may. The sender must then be told of it.
    pub(super) fn open_berth(&self, pe: u32) -> Result<Standing> {
        let (census, mut own) = (&self.team.collectives.berths, self.team.berths.own.borrow_mut());
        if own.contains_key(&pe) || Rc::strong_count(census) > MOST_BERTHS {
            return Ok(Standing::default());
        }
        // A pinned berth would take locked memory from the program, where grants are cheap anyway.
        if !self.comm.queues().fabric()?.has_signals() {
            return Ok(Standing::default());
        }
        let block = self.comm.heap.allocate_scratch(PIECES * PIECE_BYTES)?;
        let Some(window) = self.expose(&block)? else { return Ok(Standing::default()) };
        let grants = std::array::from_fn(|index| Grant::new(window, index * PIECE_BYTES));
        own.insert(pe, OwnBerth { berth: Berth::new(grants, self), block, _counted: census.clone() });
        Ok(grants)
    }

    /// At the sender, notes what the receiver's `open_berth` gave.
    pub(super) fn learn_berth(&self, pe: u32, grants: Standing) {
        if grants[0].window().is_some() {
            self.team.berths.others.borrow_mut().insert(pe, Berth::new(grants, self));
        }
    }

    /// The standing grant for the next piece from `pe`, if there is one, with its memory.
    pub(super) fn standing_from(&self, pe: u32) -> Option<(Grant, Arc<Block>)> {
        let mut own = self.team.berths.own.borrow_mut();
        own.get_mut(&pe).and_then(|own| Some((own.berth.take(self)?, own.block.clone())))
    }

    pub(super) fn standing_to(&self, pe: u32) -> Option<Grant> {
        self.team.berths.others.borrow_mut().get_mut(&pe)?.take(self)
    }
}
