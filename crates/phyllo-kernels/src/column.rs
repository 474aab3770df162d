//! One value for each entry of a batch, in a typed array or a frame.

use std::ops::Range;
use std::sync::LazyLock;

use bytemuck::Pod;

use crate::element::Op;
use crate::span::{ConstSpan, Span};
use crate::{Result, with_width};

/// Read-only and maybe unaligned. With a stride of 0, every entry has the same value.
#[derive(Clone, Copy)]
pub struct Column<'a> {
    bytes: ConstSpan<'a>,
    stride: usize,
}

impl<'a> Column<'a> {
    pub fn new(bytes: impl Into<ConstSpan<'a>>, stride: usize) -> Self {
        Column { bytes: bytes.into(), stride }
    }

    pub fn zeros() -> Self {
        Column::new(&[0; 8], 0)
    }

    /// One operation's code for every entry.
    pub fn of_op(op: Op) -> Self {
        static CODES: LazyLock<[u8; Op::ALL.len()]> = LazyLock::new(|| Op::ALL.map(|op| op as u8));
        Column::new(&CODES[op as usize..], 0)
    }

    /// Whether each entry has a value of its own.
    #[inline]
    pub fn varies(self) -> bool {
        self.stride != 0
    }

    /// Whether it has `count` values of `width` bytes.
    pub fn holds(self, count: usize, width: usize) -> bool {
        count == 0 || (count - 1).saturating_mul(self.stride).saturating_add(width) <= self.bytes.len()
    }

    #[inline]
    pub fn skip(self, entries: usize) -> Self {
        let (len, skipped) = (self.bytes.len(), (entries * self.stride).min(self.bytes.len()));
        Column { bytes: self.bytes.slice(skipped, len - skipped).expect("the rest lies within the whole"), ..self }
    }

    #[inline(always)]
    pub fn get<T: Pod>(self, entry: usize) -> T {
        #[repr(C, packed)]
        struct Unaligned<T>(T);
        let (offset, len) = (entry.wrapping_mul(self.stride), self.bytes.len());
        assert!(len >= size_of::<T>() && offset <= len - size_of::<T>());
        // SAFETY: the range was just checked against the span, and every bit pattern is a `T`. The read is volatile,
        // because a JavaScript worker may be writing to a typed array.
        unsafe { self.bytes.start().add(offset).cast::<Unaligned<T>>().read_volatile().0 }
    }

    /// The first of `entries` whose value has no bit set.
    pub fn find_zero(self, mut entries: Range<usize>, width: usize) -> Option<usize> {
        with_width!(width, T => entries.find(|&entry| self.get::<T>(entry) == 0))
    }

    /// Appends the values at some positions to a frame, or just the one value if all are the same.
    pub fn gather(self, positions: &[usize], width: usize, frame: &mut Vec<u8>) {
        let positions = if self.varies() { positions } else { &[0] };
        let start = frame.len();
        frame.resize(start + positions.len() * width, 0);
        with_width!(width, T => {
            for (bytes, &position) in frame[start..].chunks_exact_mut(size_of::<T>()).zip(positions) {
                bytes.copy_from_slice(&self.get::<T>(position).to_ne_bytes());
            }
        });
    }
}

/// The reverse of `Column::gather`: writes consecutive values to some positions of `target`.
pub fn scatter(values: &[u8], width: usize, positions: &[usize], target: Span<'_>) -> Result<()> {
    with_width!(width, T => {
        let target = target.elements::<T>()?;
        positions.iter().zip(values.as_chunks().0).for_each(|(&position, &value)| target[position].set(T::from_ne_bytes(value)));
    });
    Ok(())
}
