//! Checked views of memory that other processes, a network card or other views may write at any time.
//!
//! A Rust reference promises that nobody else writes, so no safe function here returns one to plain data. Access is by
//! copy, by [`Volatile`] element or by atomic. A race gives a mix of old and new bytes, which stays as it was read.

mod const_span;
mod copy;
mod volatile;

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use bytemuck::Pod;

pub use self::const_span::ConstSpan;
use self::copy::copy;
pub use self::volatile::{Bulk, Volatile};
use crate::{Result, bail};

/// An atomic integer, for which every bit pattern is valid.
pub trait Atom: Sync + sealed::Sealed {}

mod sealed {
    pub trait Sealed {}
}

macro_rules! atoms {
    ($($atom:ty),+) => { $(impl sealed::Sealed for $atom {} impl Atom for $atom {})+ };
}
atoms!(AtomicU8, AtomicU16, AtomicU32, AtomicU64);

/// A readable and writable range of bytes. It has the methods of [`ConstSpan`] too. Spans may overlap.
#[derive(Clone, Copy, Debug)]
pub struct Span<'a>(ConstSpan<'a>);

impl<'a> Span<'a> {
    // SAFETY: it covers no bytes.
    pub const EMPTY: Span<'static> = unsafe { Span::from_raw(NonNull::<u64>::dangling().cast(), 0) };

    /// # Safety
    /// The `len` bytes at `start` stay readable and writable for `'a`, and no reference to plain data covers them.
    #[inline]
    pub const unsafe fn from_raw(start: NonNull<u8>, len: usize) -> Self {
        // SAFETY: the caller vouches for more than this needs.
        Span(unsafe { ConstSpan::from_raw(start, len) })
    }

    #[inline]
    pub fn of<T: Pod>(elements: &'a mut [T]) -> Self {
        let len = size_of_val(elements);
        // SAFETY: the exclusive borrow lasts as long as the span, and every bit pattern is a `T`.
        unsafe { Span::from_raw(NonNull::from(elements).cast(), len) }
    }

    #[inline]
    pub fn of_elements<T: Pod>(elements: &'a [Volatile<T>]) -> Self {
        // SAFETY: volatile elements may be written through a shared reference, with any bit pattern.
        unsafe { Span::from_raw(NonNull::from(elements).cast(), size_of_val(elements)) }
    }

    pub fn of_atom<A: Atom>(atom: &'a A) -> Self {
        // SAFETY: an atomic may be written through a shared reference, with any bit pattern.
        unsafe { Span::from_raw(NonNull::from(atom).cast(), size_of::<A>()) }
    }

    #[inline]
    pub fn len(self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn slice(self, offset: usize, len: usize) -> Result<Span<'a>> {
        self.0.slice(offset, len).map(Span)
    }

    /// Copies all of `source` to `offset`.
    #[inline]
    pub fn write<'s>(self, offset: usize, source: impl Into<ConstSpan<'s>>) -> Result<()> {
        let source = source.into();
        let target = self.slice(offset, source.len())?;
        // SAFETY: both ranges hold `source.len()` bytes, and the target is writable.
        unsafe { copy(source.start().as_ptr(), target.start().as_ptr(), source.len()) };
        Ok(())
    }

    /// Copies all of `source` to the start of this span.
    #[inline]
    pub fn copy_from<'s>(self, source: impl Into<ConstSpan<'s>>) -> Result<()> {
        self.write(0, source)
    }

    pub fn zero(self) {
        // SAFETY: the span is writable for its whole length.
        unsafe { self.start().write_bytes(0, self.len()) };
    }

    /// The whole elements in the span.
    #[inline]
    pub fn elements<T: Pod>(self) -> Result<&'a [Volatile<T>]> {
        // SAFETY: every bit pattern is a `T`, and a volatile element allows other writers.
        self.typed().map(|elements| unsafe { elements.as_ref() })
    }

    #[inline]
    pub fn atoms<A: Atom>(self) -> Result<&'a [A]> {
        // SAFETY: every bit pattern is an `A`, and an atomic allows other writers.
        self.typed().map(|atoms| unsafe { atoms.as_ref() })
    }

    #[inline]
    pub fn atom<A: Atom>(self, offset: usize) -> Result<&'a A> {
        Ok(&self.slice(offset, size_of::<A>())?.atoms()?[0])
    }

    /// As `atom`, for an offset that a fixed layout guarantees. It builds no error, and so is a few instructions.
    #[inline(always)]
    pub fn word(self, offset: usize) -> &'a AtomicU32 {
        let address = self.start().as_ptr().wrapping_add(offset).cast::<u32>();
        assert!(offset < self.len() && self.len() - offset >= 4 && address.is_aligned(), "a word is misplaced");
        // SAFETY: the word is aligned and lies in the span, and an atomic allows other writers.
        unsafe { AtomicU32::from_ptr(address) }
    }

    /// An aligned pointer to the whole `T`s in the span.
    #[inline]
    fn typed<T>(self) -> Result<NonNull<[T]>> {
        let start = if self.is_empty() { NonNull::dangling() } else { self.start().cast::<T>() };
        if !start.is_aligned() {
            bail!(Tensor, "a buffer is not aligned for elements of {} bytes", size_of::<T>());
        }
        Ok(NonNull::slice_from_raw_parts(start, self.len() / size_of::<T>()))
    }
}

impl<'a> Deref for Span<'a> {
    type Target = ConstSpan<'a>;

    #[inline]
    fn deref(&self) -> &ConstSpan<'a> {
        &self.0
    }
}

impl<'a> From<Span<'a>> for ConstSpan<'a> {
    #[inline]
    fn from(span: Span<'a>) -> Self {
        span.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accesses_outside_a_span_or_misaligned_are_refused() {
        let mut memory = [0u64; 2];
        let span = Span::of(&mut memory);
        assert!(span.write(13, &[0; 4]).is_err() && span.load::<u32>(13).is_err());
        assert!(span.slice(usize::MAX, 2).is_err() && span.slice(1, usize::MAX).is_err());
        assert!(span.slice(1, 8).unwrap().elements::<u32>().is_err());
        assert_eq!(span.slice(1, 0).unwrap().elements::<u32>().unwrap().len(), 0);
    }

    #[test]
    fn copies_may_overlap() {
        let mut memory = [1u8, 2, 3, 4, 5];
        let span = Span::of(&mut memory);
        let (front, back) = (span.slice(0, 3).unwrap(), span.slice(2, 3).unwrap());
        assert!(front.overlaps(*back) && !front.overlaps(*span.slice(3, 2).unwrap()));
        back.copy_from(front).unwrap();
        assert_eq!(span.to_vec(), [1, 2, 1, 2, 3]);
        assert!(back.equals(&[1, 2, 3]) && !back.equals(front) && !back.equals(&[1, 2]));
    }
}
