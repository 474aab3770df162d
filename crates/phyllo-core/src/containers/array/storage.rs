//! An array's memory: a window of elements, with one part on each member of a team.

use std::cell::Cell;
use std::rc::Rc;

use phyllo_kernels::scratch::Idle;
use phyllo_kernels::span::Span;

use crate::comm::Comm;
use crate::memory::window::{Part, Window};
use crate::{DType, Result, bail};

pub struct Storage {
    window: Rc<Window>,
    pub dtype: DType,
    /// The number of this PE's part, which is its rank in the team.
    pub own: usize,
    /// The bytes of other PEs' parts that operations have reached by mapped memory, for statistics.
    pub mapped_bytes: Cell<u64>,
    /// Private memory that one algorithm leaves for the next. Fresh pages cost a large sort a tenth of its time.
    pub workspace: Cell<Option<Idle>>,
}

impl Storage {
    pub fn new(comm: &Comm, window: Rc<Window>, dtype: DType) -> Result<Storage> {
        let Some(own) = window.parts().iter().position(|part| part.pe == comm.host.pe) else {
            bail!(Topology, "this PE holds no part of the array");
        };
        Ok(Storage { window, dtype, own, mapped_bytes: Cell::new(0), workspace: Cell::new(None) })
    }

    #[inline]
    pub fn parts(&self) -> &[Part] {
        self.window.parts()
    }

    pub fn own_memory(&self) -> Result<Span<'_>> {
        Ok(self.window.own_block()?.span())
    }
}
