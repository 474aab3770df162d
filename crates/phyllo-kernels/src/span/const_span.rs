//! A read-only, checked view of bytes that others may write.

use std::marker::PhantomData;
use std::ptr::NonNull;

use bytemuck::Pod;

use super::copy::copy;
use crate::{Error, Kind, Result};

/// The source of a copy or a send: either a `Span` or an ordinary slice. It gives out only copies.
#[derive(Clone, Copy, Debug)]
pub struct ConstSpan<'a> {
    start: NonNull<u8>,
    len: usize,
    memory: PhantomData<&'a [u8]>,
}

impl<'a> ConstSpan<'a> {
    /// # Safety
    /// The `len` bytes at `start` stay readable for `'a`, and no `&mut` covers them.
    #[inline]
    pub(super) const unsafe fn from_raw(start: NonNull<u8>, len: usize) -> Self {
        ConstSpan { start, len, memory: PhantomData }
    }

    #[inline]
    pub fn start(self) -> NonNull<u8> {
        self.start
    }

    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn slice(self, offset: usize, len: usize) -> Result<Self> {
        if offset > self.len || len > self.len - offset {
            return Err(outside(offset, len, self.len));
        }
        // SAFETY: the range was just checked against this span.
        Ok(unsafe { ConstSpan::from_raw(self.start.add(offset), len) })
    }

    /// Fills `target` from the bytes at `offset`.
    #[inline]
    pub fn read(self, offset: usize, target: &mut [u8]) -> Result<()> {
        let source = self.slice(offset, target.len())?;
        // SAFETY: both ranges hold `target.len()` bytes.
        unsafe { copy(source.start.as_ptr(), target.as_mut_ptr(), target.len()) };
        Ok(())
    }

    /// The value at a byte offset, which need not be aligned.
    #[inline]
    pub fn load<T: Pod>(self, offset: usize) -> Result<T> {
        let mut value = T::zeroed();
        self.read(offset, bytemuck::bytes_of_mut(&mut value)).map(|()| value)
    }

    #[inline]
    pub fn append_to(self, target: &mut Vec<u8>) {
        target.reserve(self.len);
        // SAFETY: the vector has room for `len` more bytes, and the copy initialises them.
        unsafe {
            copy(self.start.as_ptr(), target.spare_capacity_mut().as_mut_ptr().cast(), self.len);
            target.set_len(target.len() + self.len);
        }
    }

    pub fn to_vec(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.append_to(&mut bytes);
        bytes
    }

    pub fn overlaps(self, other: ConstSpan<'_>) -> bool {
        let (own, theirs) = (self.start.addr().get(), other.start.addr().get());
        own < theirs + other.len && theirs < own + self.len
    }

    /// Whether both hold the same bytes. A write that races with this may or may not be seen.
    #[inline]
    pub fn equals<'b>(self, other: impl Into<ConstSpan<'b>>) -> bool {
        unsafe extern "C" {
            fn memcmp(left: *const u8, right: *const u8, bytes: usize) -> i32;
        }
        // Hidden, so that the compiler calls the C library and assumes nothing about what it read.
        let (compare, other) =
            (std::hint::black_box(memcmp as unsafe extern "C" fn(*const u8, *const u8, _) -> _), other.into());
        // SAFETY: both ranges are readable for `len` bytes.
        self.len == other.len && unsafe { compare(self.start.as_ptr(), other.start.as_ptr(), self.len) == 0 }
    }

    /// The bytes as an ordinary slice, for a protocol that excludes every writer.
    ///
    /// # Safety
    /// No thread, process or device writes to them while the slice is in use, whatever the user's program does.
    #[inline]
    pub unsafe fn assume_unchanged(self) -> &'a [u8] {
        // SAFETY: the span is readable for `'a`, and the caller excludes writers.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<'a, B: AsRef<[u8]> + ?Sized> From<&'a B> for ConstSpan<'a> {
    #[inline]
    fn from(bytes: &'a B) -> Self {
        let bytes = bytes.as_ref();
        ConstSpan { start: NonNull::from(bytes).cast(), len: bytes.len(), memory: PhantomData }
    }
}

#[cold]
#[inline(never)]
fn outside(offset: usize, len: usize, size: usize) -> Error {
    Error::new(Kind::Tensor, format!("{len} bytes at offset {offset} do not fit in a buffer of {size} bytes"))
}
