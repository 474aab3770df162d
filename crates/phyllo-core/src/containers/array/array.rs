//! An array as one PE knows it, and a range of its indices.

use std::ops::Range;
use std::rc::Rc;

use phyllo_kernels::span::Span;
use phyllo_kernels::strided::Shape;

use super::kind::ArrayKind;
use super::layout::Layout;
use super::locks::Locks;
use super::order::ProgramOrder;
use super::storage::Storage;
use crate::aggregate::YieldBudget;
use crate::comm::Comm;
use crate::memory::window::{Part, Window};
use crate::{DType, Result, bail};

/// A conversion to another kind makes a new one over the same window.
pub struct Array {
    pub storage: Storage,
    pub layout: Layout,
    pub(super) kind: ArrayKind,
    pub(super) locks: Locks,
    pub(super) order: ProgramOrder,
}

impl Array {
    /// The window's parts give the lengths. A `block_size` of 0 lays them end to end.
    pub fn new(comm: &Comm, window: Rc<Window>, dtype: DType, kind: ArrayKind, block_size: u64) -> Result<Array> {
        let lengths: Vec<u64> = window.parts().iter().map(|part| part.len / dtype.width() as u64).collect();
        let (layout, storage) = (Layout::new(&lengths, block_size)?, Storage::new(comm, window, dtype)?);
        Ok(Array { storage, layout, kind, locks: Locks::new(kind), order: ProgramOrder::default() })
    }
}

/// A checked range of an array's indices, as one task works on it.
#[derive(Clone)]
pub struct Slice {
    pub comm: Rc<Comm>,
    pub array: Rc<Array>,
    pub begin: u64,
    pub len: u64,
    /// The task's, which all its slices share.
    pub budget: Rc<YieldBudget>,
    /// Whether other PEs may access the same elements meanwhile. Within a collective they do not.
    pub raced: bool,
}

impl Slice {
    pub fn new(comm: Rc<Comm>, array: Rc<Array>, begin: u64, len: u64) -> Result<Slice> {
        Slice { budget: Rc::new(YieldBudget::new(comm.clone())), comm, array, begin, len, raced: true }.checked()
    }

    /// `begin` is relative to this slice.
    pub fn narrow(&self, begin: u64, len: u64) -> Result<Slice> {
        Slice { begin: self.begin.saturating_add(begin), len, ..self.clone() }.checked()
    }

    fn checked(self) -> Result<Slice> {
        let (Slice { begin, len, .. }, length) = (&self, self.array.layout.length());
        if begin.saturating_add(*len) > length {
            bail!(Tensor, "{len} elements from index {begin} do not fit in an array of {length}");
        }
        Ok(self)
    }

    /// Consecutive slices of at most `size` elements.
    pub fn chunks(&self, size: usize) -> impl Iterator<Item = Slice> {
        let chunk = move |first: u64| Slice {
            begin: self.begin + first,
            len: (self.len - first).min(size as u64),
            ..self.clone()
        };
        (0..self.len).step_by(size).map(chunk)
    }

    pub fn dtype(&self) -> DType {
        self.array.storage.dtype
    }

    pub fn bytes(&self) -> usize {
        self.len as usize * self.dtype().width()
    }

    #[inline]
    pub fn parts(&self) -> &[Part] {
        self.array.storage.parts()
    }

    pub fn indices(&self) -> Range<u64> {
        self.begin..self.begin + self.len
    }

    /// Its elements in one part: the origin side is their places in the slice, and the target side those in the part.
    pub fn shape_in(&self, part: usize) -> Shape {
        self.array.layout.shape(part, self.indices())
    }

    /// Those of its elements that this PE owns.
    pub fn own_elements(&self) -> Result<Span<'_>> {
        let bytes = self.shape_in(self.array.storage.own).in_bytes(self.dtype().width());
        self.array.storage.own_memory()?.slice(bytes.target.offset, bytes.len)
    }

    /// If one part holds all the elements of a slice that is not empty: that part, and their first byte there.
    pub fn sole_part(&self) -> Option<(usize, usize)> {
        let (mut offset, mut part) = ([self.begin], [0]);
        self.array.layout.locate(&mut offset, &mut part);
        let (part, start) = (part[0] as usize, offset[0] as usize * self.dtype().width());
        (self.shape_in(part).len as u64 == self.len).then_some((part, start))
    }
}
