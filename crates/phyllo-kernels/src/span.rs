//! A checked view of memory that other processes, or other spans, may change at any time.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use bytemuck::Pod;

use crate::{Error, Kind, Result, bail};

/// An atomic integer, for which every bit pattern is valid.
pub trait Atom: Sync + sealed::Sealed {}

mod sealed {
    pub trait Sealed {}
}

macro_rules! atoms {
    ($($atom:ty),+) => { $(impl sealed::Sealed for $atom {} impl Atom for $atom {})+ };
}
atoms!(AtomicU8, AtomicU16, AtomicU32, AtomicU64);

/// Spans may overlap, so they hand out only copies, cells and atomics.
#[derive(Clone, Copy, Debug)]
pub struct Span<'a> {
    start: NonNull<u8>,
    len: usize,
    memory: PhantomData<&'a [Cell<u8>]>,
}

impl<'a> Span<'a> {
    pub const EMPTY: Span<'static> = Span { start: NonNull::<u64>::dangling().cast(), len: 0, memory: PhantomData };

    /// # Safety
    /// The `len` bytes at `start` stay readable and writable for `'a`, and no `&mut` covers them.
    #[inline]
    pub unsafe fn from_raw(start: NonNull<u8>, len: usize) -> Self {
        Span { start, len, memory: PhantomData }
    }

    #[inline]
    pub fn of<T: Pod>(elements: &'a mut [T]) -> Self {
        Span { len: size_of_val(elements), start: NonNull::from(elements).cast(), memory: PhantomData }
    }

    pub fn of_atom<T: Atom>(atom: &'a T) -> Self {
        Span { len: size_of::<T>(), start: NonNull::from(atom).cast(), memory: PhantomData }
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
    pub fn slice(self, offset: usize, len: usize) -> Result<Span<'a>> {
        if offset > self.len || len > self.len - offset {
            return Err(outside(offset, len, self.len));
        }
        // SAFETY: the range was just checked against this span.
        Ok(unsafe { Span::from_raw(self.start.add(offset), len) })
    }

    /// Fills `target` from the bytes at `offset`.
    #[inline]
    pub fn read(self, offset: usize, target: &mut [u8]) -> Result<()> {
        let source = self.slice(offset, target.len())?;
        Span::of(target).copy_from(source)
    }

    #[inline]
    pub fn write(self, offset: usize, source: &[u8]) -> Result<()> {
        let target = self.slice(offset, source.len())?;
        // SAFETY: both ranges are valid for `source.len()` bytes, and `copy` allows overlap.
        unsafe { std::ptr::copy(source.as_ptr(), target.start.as_ptr(), source.len()) };
        Ok(())
    }

    /// Copies all of `source` to the start of this span.
    #[inline]
    pub fn copy_from(self, source: Span<'_>) -> Result<()> {
        let target = self.slice(0, source.len)?;
        // SAFETY: both ranges are valid for `source.len` bytes, and `copy` allows overlap.
        unsafe { source.start.copy_to(target.start, source.len) };
        Ok(())
    }

    pub fn zero(self) {
        // SAFETY: the span is writable for its whole length.
        unsafe { self.start.write_bytes(0, self.len) };
    }

    /// Lends the bytes to a reader that does not write to them, such as a send. If another process
    /// races with it, which Phyllo's protocols forbid, the reader sees a mix of old and new bytes.
    #[inline]
    pub fn with_bytes<R>(self, reader: impl FnOnce(&[u8]) -> R) -> R {
        // SAFETY: the span is readable for its whole length, and the slice does not outlive the call.
        reader(unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) })
    }

    pub fn to_vec(self) -> Vec<u8> {
        self.with_bytes(<[u8]>::to_vec)
    }

    /// The whole elements in the span.
    #[inline]
    pub fn cells<T: Pod>(self) -> Result<&'a [Cell<T>]> {
        // SAFETY: every bit pattern is a `T`, and cells allow aliased writes.
        unsafe { self.cast() }
    }

    #[inline]
    pub fn atoms<A: Atom>(self) -> Result<&'a [A]> {
        // SAFETY: every bit pattern is an `A`, and atomics allow aliased writes.
        unsafe { self.cast() }
    }

    #[inline]
    pub fn atom<A: Atom>(self, offset: usize) -> Result<&'a A> {
        Ok(&self.slice(offset, size_of::<A>())?.atoms()?[0])
    }

    /// # Safety
    /// `T` accepts every bit pattern and has interior mutability.
    #[inline]
    unsafe fn cast<T>(self) -> Result<&'a [T]> {
        if self.len == 0 {
            return Ok(&[]);
        }
        if !self.start.cast::<T>().is_aligned() {
            bail!(Tensor, "a buffer is not aligned for elements of {} bytes", size_of::<T>());
        }
        // SAFETY: the memory is aligned and valid for `'a`; the caller vouches for `T`.
        Ok(unsafe { std::slice::from_raw_parts(self.start.as_ptr().cast(), self.len / size_of::<T>()) })
    }
}

#[cold]
#[inline(never)]
fn outside(offset: usize, len: usize, size: usize) -> Error {
    Error::new(Kind::Tensor, format!("{len} bytes at offset {offset} do not fit in a buffer of {size} bytes"))
}
