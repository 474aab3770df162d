//! Private memory for an operation to work in, on huge pages where the operating system grants them.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use rustix::mm::{Advice, madvise};

use crate::span::Span;

const HUGE_PAGE: usize = 2 << 20;

type Words = [MaybeUninit<u64>];

pub struct Scratch {
    words: Box<UnsafeCell<Words>>,
    bytes: usize,
}

/// Scratch memory kept for reuse. Linux may reclaim its pages at any time, and those that remain save page faults.
pub struct Idle(Scratch);

impl Scratch {
    pub fn zeroed(bytes: usize) -> Scratch {
        let words = Box::into_raw(vec![0u64; bytes.div_ceil(8)].into_boxed_slice());
        // SAFETY: the pointer came from a box, and a `MaybeUninit` has the layout of what it holds.
        Scratch::of(unsafe { Box::from_raw(words as *mut Words) }, bytes)
    }

    /// At least `bytes`, without the cost of the zeros. It reuses `idle` if that is long enough.
    ///
    /// # Safety
    /// No byte is read before it is written.
    pub(crate) unsafe fn unfilled(bytes: usize, idle: Option<Idle>) -> Scratch {
        let idle = idle.map(|Idle(scratch)| scratch).filter(|scratch| scratch.bytes >= bytes);
        idle.unwrap_or_else(|| Scratch::of(Box::new_uninit_slice(bytes.div_ceil(8)), bytes))
    }

    /// None if it is too short to be worth keeping, or Linux could not reclaim it.
    pub fn into_idle(self) -> Option<Idle> {
        // SAFETY: the advice may zero the bytes, which `unfilled` alone hands out again.
        unsafe { self.advise(Advice::LinuxFree) }.then_some(Idle(self))
    }

    pub fn span(&self) -> Span<'_> {
        let start = NonNull::new(self.words.get().cast()).expect("a box is never null");
        // SAFETY: the words cover `bytes`, live as long as `self`, and are reached only through spans.
        unsafe { Span::from_raw(start, self.bytes) }
    }

    fn of(words: Box<Words>, bytes: usize) -> Scratch {
        // SAFETY: an `UnsafeCell` has the layout of what it holds.
        let words = unsafe { Box::from_raw(Box::into_raw(words) as *mut UnsafeCell<Words>) };
        let scratch = Scratch { words, bytes };
        // SAFETY: this advice, which Linux may refuse, changes no byte.
        unsafe { scratch.advise(Advice::LinuxHugepage) };
        scratch
    }

    /// Advises Linux about the whole huge pages in the memory. True if there are any, and it accepts.
    ///
    /// # Safety
    /// Nothing relies on bytes that the advice changes.
    unsafe fn advise(&self, advice: Advice) -> bool {
        let start = self.span().start().as_ptr();
        let skipped = start.align_offset(HUGE_PAGE);
        let len = self.bytes.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
        // SAFETY: the range is in the allocation, and the caller vouches for the effect.
        len > 0 && unsafe { madvise(start.add(skipped).cast(), len, advice) }.is_ok()
    }
}
