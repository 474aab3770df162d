//! Typed elements of memory that others may write, read and written only by value.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;

use bytemuck::Pod;

use super::copy::copy;

/// Small enough for the copy to be inlined, so that the next block's cache misses overlap the work on this one.
const BLOCK_BYTES: usize = 256;

/// An element that another process or a network card may write at any time. Unlike a `Cell`, it makes exactly one
/// access for each `get` or `set`, and promises the compiler nothing about the value in between.
///
/// A loop over `get` or `set` is never vectorised. For that, use the methods of [`Bulk`].
#[repr(transparent)]
pub struct Volatile<T>(UnsafeCell<T>);

impl<T: Pod> Volatile<T> {
    #[inline(always)]
    pub fn get(&self) -> T {
        // SAFETY: the element is live and aligned, and every bit pattern is a `T`.
        unsafe { self.0.get().read_volatile() }
    }

    #[inline(always)]
    pub fn set(&self, value: T) {
        // SAFETY: the element is live and aligned, and no reference to its value exists.
        unsafe { self.0.get().write_volatile(value) }
    }

    /// A `get` and a `set`: not atomic.
    #[inline(always)]
    pub fn update(&self, change: impl FnOnce(T) -> T) {
        self.set(change(self.get()));
    }
}

/// Vectorisable loops over volatile elements. They work on private copies, which nobody else can change.
pub trait Bulk<T> {
    /// Panics if the lengths differ.
    fn copy_to(&self, target: &mut [T]);
    /// Panics if the lengths differ.
    fn copy_from(&self, source: &[T]);
    /// Shows the elements to `reader` in order, in blocks of 256 bytes. Only the last is shorter, and none is empty.
    fn read_blocks(&self, reader: impl FnMut(&[T]));
    /// As `read_blocks`, but each block is written back.
    fn update_blocks(&self, change: impl FnMut(&mut [T]));
    fn set_all(&self, value: T);
}

impl<T: Pod> Bulk<T> for [Volatile<T>] {
    #[inline(always)]
    fn copy_to(&self, target: &mut [T]) {
        assert_eq!(self.len(), target.len());
        // SAFETY: both slices have this many bytes, and every bit pattern is a `T`.
        unsafe { copy(self.as_ptr().cast(), target.as_mut_ptr().cast(), size_of_val(self)) }
    }

    #[inline(always)]
    fn copy_from(&self, source: &[T]) {
        assert_eq!(self.len(), source.len());
        // SAFETY: both slices have this many bytes, and volatile elements may be written through a shared reference.
        unsafe { copy(source.as_ptr().cast(), self.as_ptr().cast_mut().cast(), size_of_val(self)) }
    }

    #[inline(always)]
    fn read_blocks(&self, mut reader: impl FnMut(&[T])) {
        each_block(
            self,
            #[inline(always)]
            |_, block| reader(block),
        );
    }

    #[inline(always)]
    fn update_blocks(&self, mut change: impl FnMut(&mut [T])) {
        each_block(
            self,
            #[inline(always)]
            |elements, block| {
                change(block);
                elements.copy_from(block);
            },
        );
    }

    #[inline]
    fn set_all(&self, value: T) {
        let (block, count) = ([value; BLOCK_BYTES], BLOCK_BYTES / size_of::<T>());
        let whole = self.chunks_exact(count);
        whole.remainder().copy_from(&block[..whole.remainder().len()]);
        whole.for_each(|elements| elements.copy_from(&block[..count]));
    }
}

/// Gives `work` each block of the elements, and a private copy of it.
#[inline(always)]
fn each_block<T: Pod>(elements: &[Volatile<T>], mut work: impl FnMut(&[Volatile<T>], &mut [T])) {
    #[repr(align(64))]
    struct Block([MaybeUninit<u8>; BLOCK_BYTES]);

    #[inline(always)]
    fn fill<'b, T: Pod>(block: &'b mut Block, elements: &[Volatile<T>]) -> &'b mut [T] {
        assert!(size_of_val(elements) <= BLOCK_BYTES && align_of::<T>() <= align_of::<Block>());
        let start = block.0.as_mut_ptr();
        // SAFETY: the block is long and aligned enough, and the copy initialises all that the slice covers.
        unsafe {
            copy(elements.as_ptr().cast(), start.cast(), size_of_val(elements));
            std::slice::from_raw_parts_mut(start.cast(), elements.len())
        }
    }

    let mut block = Block([MaybeUninit::uninit(); BLOCK_BYTES]);
    let whole = elements.chunks_exact(BLOCK_BYTES / size_of::<T>());
    let rest = whole.remainder();
    for elements in whole {
        work(elements, fill(&mut block, elements));
    }
    if !rest.is_empty() {
        work(rest, fill(&mut block, rest));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::span::Span;

    #[test]
    fn blocks_cover_every_element_once_and_in_order() {
        for len in [0, 1, 63, 64, 65, 200] {
            let mut memory: Vec<u32> = (0..len + 1).collect();
            let elements = &Span::of(&mut memory).elements::<u32>().unwrap()[..len as usize];
            elements.update_blocks(|block| block.iter_mut().for_each(|value| *value *= 2));
            let mut seen = Vec::new();
            elements.read_blocks(|block| seen.extend_from_slice(block));
            assert_eq!(seen, Vec::from_iter((0..len).map(|value| 2 * value)));
            elements.set_all(7);
            assert_eq!(memory, [vec![7; len as usize], vec![len]].concat());
        }
    }

    #[test]
    fn a_block_does_not_change_when_its_elements_do() {
        let mut memory = [1u8; 300];
        let elements = Span::of(&mut memory).elements::<u8>().unwrap();
        elements[..256].read_blocks(|block| {
            elements[0].set(2);
            assert_eq!(block[0], 1);
        });
    }
}
