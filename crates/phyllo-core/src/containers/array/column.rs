//! One value for each entry of a batch, in a typed array or a frame.

use std::marker::PhantomData;

use bytemuck::Pod;

use super::with_width;
use phyllo_kernels::span::Span;

/// Read-only and maybe unaligned. With a stride of 0, every entry has the same value.
#[derive(Clone, Copy)]
pub struct Column<'a> {
    start: *const u8,
    len: usize,
    pub stride: usize,
    memory: PhantomData<Span<'a>>,
}

impl<'a> Column<'a> {
    pub const ZEROS: Column<'static> = Column::of(&[0; 8], 0);

    pub const fn of(bytes: &'a [u8], stride: usize) -> Self {
        Column { start: bytes.as_ptr(), len: bytes.len(), stride, memory: PhantomData }
    }

    pub fn new(span: Span<'a>, stride: usize) -> Self {
        Column { start: span.start().as_ptr(), len: span.len(), stride, memory: PhantomData }
    }

    pub fn holds(self, count: usize, width: usize) -> bool {
        count == 0 || (count - 1).saturating_mul(self.stride).saturating_add(width) <= self.len
    }

    pub fn skip(self, entries: usize) -> Self {
        let bytes = (entries * self.stride).min(self.len);
        Column { start: self.start.wrapping_add(bytes), len: self.len - bytes, ..self }
    }

    #[inline(always)]
    pub fn get<T: Pod>(self, entry: usize) -> T {
        let offset = entry.wrapping_mul(self.stride);
        assert!(self.len >= size_of::<T>() && offset <= self.len - size_of::<T>());
        // SAFETY: the range was just checked, the memory lives for `'a`, and every bit pattern is a `T`.
        unsafe { self.start.add(offset).cast::<T>().read_unaligned() }
    }

    /// Appends the values at some positions to a frame, or just the one value if all are the same.
    pub fn gather(self, positions: &[usize], width: usize, frame: &mut Vec<u8>) {
        let positions = if self.stride == 0 { &[0] } else { positions };
        let start = frame.len();
        frame.resize(start + positions.len() * width, 0);
        with_width!(width, T => {
            for (bytes, &position) in frame[start..].chunks_exact_mut(size_of::<T>()).zip(positions) {
                bytes.copy_from_slice(&self.get::<T>(position).to_ne_bytes());
            }
        });
    }
}
