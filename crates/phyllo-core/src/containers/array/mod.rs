//! Distributed arrays. An operation works in place on the parts that this PE has mapped, and sends
//! frames to the other owners, whose native side carries them out. Both use the CPU's atomics alone.

mod access;
mod batch;
mod column;
mod frame;
mod indices;
mod kernel;
mod layout;
mod plain;
mod reduce;
mod route;
mod scan;
mod scratch;
mod service;
mod sort;
mod table;
mod tally;
mod transfer;
mod tuned;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

pub use self::access::{lock, unlock};
pub use self::batch::{Batch, Calls, batch};
use self::layout::Layout;
pub use self::reduce::reduce;
pub use self::scan::{Scan, scan};
pub use self::service::ArrayService;
pub use self::sort::{sort_abandon, sort_buckets, sort_deal, sort_sample, sort_spread};
pub use self::transfer::transfer;
use crate::comm::Comm;
use crate::memory::window::{Part, Window};
use crate::{DType, Result, bail};
use phyllo_kernels::span::Span;

/// Evaluates `$body` with `$T` as the unsigned integer of `$width` bytes, for code that only moves bits.
macro_rules! with_width {
    ($width:expr, $T:ident => $body:expr) => {
        $crate::containers::array::with_width!(@each $width, $T, $body, 1 => u8, 2 => u16, 4 => u32, _ => u64)
    };
    (@each $width:expr, $T:ident, $body:expr, $($bytes:pat => $type:ty),+) => {
        match $width {
            $($bytes => {
                type $T = $type;
                $body
            })+
        }
    };
}
use with_width;

/// What keeps racing operations apart. The codes are the positions in `KINDS` of `src/containers/array/core.ts`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    Atomic,
    Unsafe,
    ReadOnly,
    LocalLock,
    GlobalLock,
}

impl Policy {
    pub fn from_code(code: u32) -> Result<Policy> {
        use Policy::*;
        match [Atomic, Unsafe, ReadOnly, LocalLock, GlobalLock].get(code as usize) {
            Some(&policy) => Ok(policy),
            None => bail!(Tensor, "{code} is not the code of a kind of array"),
        }
    }

    fn locks(self) -> bool {
        matches!(self, Policy::LocalLock | Policy::GlobalLock)
    }
}

/// One PE's knowledge of an array. A conversion makes a new one over the same window.
pub struct Array {
    window: Rc<Window>,
    pub dtype: DType,
    /// Bytes of other PEs' parts that operations have reached without a frame, for statistics.
    pub moved: Cell<u64>,
    policy: Policy,
    layout: Layout,
    /// The operations that have yet to issue all their work, oldest first. Only the first may issue any,
    /// and each virtual channel keeps its order, so operations reach an element in program order.
    turns: RefCell<VecDeque<u64>>,
    /// The locks that JavaScript's `read` and `write` bodies have been granted, oldest first.
    granted: RefCell<VecDeque<Vec<access::Grant>>>,
    /// This PE's elements, between two steps of a sort.
    sorting: RefCell<Option<sort::Sorting>>,
    /// What the last sort worked in. Fresh pages cost a large sort a tenth of its time or more.
    idle: Cell<Option<scratch::Idle>>,
}

impl Array {
    /// The window's parts give the lengths. A `block_size` of 0 lays them end to end.
    pub fn new(window: Rc<Window>, dtype: DType, policy: Policy, block_size: u64) -> Result<Array> {
        let lengths: Vec<u64> = window.parts().iter().map(|part| part.len / dtype.width() as u64).collect();
        let (layout, (moved, turns, granted, sorting, idle)) = (Layout::new(&lengths, block_size)?, Default::default());
        Ok(Array { layout, moved, window, dtype, policy, turns, granted, sorting, idle })
    }

    #[inline]
    fn parts(&self) -> &[Part] {
        self.window.parts()
    }

    fn own_part(&self, comm: &Comm) -> Result<(usize, Span<'_>)> {
        let memory = self.window.own_block()?.span();
        match self.parts().iter().position(|part| part.pe == comm.host.pe) {
            Some(part) => Ok((part, memory)),
            None => bail!(Topology, "this PE holds no part of the array"),
        }
    }
}

/// A checked range of an array, with the runtime that operations on it run in.
#[derive(Clone)]
pub struct Slice {
    comm: Rc<Comm>,
    array: Rc<Array>,
    begin: u64,
    len: u64,
}

impl Slice {
    pub fn new(comm: Rc<Comm>, array: Rc<Array>, begin: u64, len: u64) -> Result<Slice> {
        if begin.checked_add(len).is_none_or(|end| end > array.layout.len()) {
            bail!(Tensor, "{len} elements from index {begin} do not fit in an array of {}", array.layout.len());
        }
        Ok(Slice { comm, array, begin, len })
    }

    /// `begin` is relative to this slice.
    fn narrow(&self, begin: u64, len: u64) -> Result<Slice> {
        Slice::new(self.comm.clone(), self.array.clone(), self.begin.saturating_add(begin), len)
    }

    /// One after another, with at most `size` elements each.
    fn pieces(&self, size: u64) -> impl Iterator<Item = Slice> {
        let piece = move |first| Slice { begin: self.begin + first, len: size.min(self.len - first), ..self.clone() };
        (0..self.len).step_by(size as usize).map(piece)
    }

    pub fn dtype(&self) -> DType {
        self.array.dtype
    }

    /// The offsets of its elements in one part, where they always lie side by side.
    fn within(&self, part: usize) -> std::ops::Range<u64> {
        let layout = &self.array.layout;
        layout.count_below(part, self.begin)..layout.count_below(part, self.begin + self.len)
    }
}
