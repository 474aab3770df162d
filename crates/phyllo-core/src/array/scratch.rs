//! Private memory for the length of one operation.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use rustix::mm::{Advice, madvise};

use crate::error::format_bytes;
use crate::heap::machine;
use crate::span::Span;
use crate::{Result, bail};

const HUGE_PAGE: usize = 2 << 20;
/// Asking the machine costs more than smaller amounts are worth.
const CHECKED_FROM: usize = 64 << 20;

pub struct Scratch {
    words: Box<UnsafeCell<[MaybeUninit<u64>]>>,
    bytes: usize,
}

impl Scratch {
    /// Zero-filled.
    pub fn new(bytes: usize) -> Result<Scratch> {
        Scratch::beside(bytes, 1)
    }

    /// As `new`, where `sharers` PEs of this host ask for about as much at the same time, and no page is taken until it is used.
    pub fn beside(bytes: usize, sharers: usize) -> Result<Scratch> {
        Scratch::make(bytes, sharers, |words| Box::into_raw(vec![0u64; words].into_boxed_slice()) as *mut _)
    }

    /// As `beside`, without the cost of the zeros.
    ///
    /// # Safety
    /// No byte is read before it is written.
    pub unsafe fn unfilled(bytes: usize, sharers: usize) -> Result<Scratch> {
        Scratch::make(bytes, sharers, |words| Box::into_raw(Box::new_uninit_slice(words)))
    }

    fn make(bytes: usize, sharers: usize, allocate: fn(usize) -> *mut [MaybeUninit<u64>]) -> Result<Scratch> {
        if bytes.saturating_mul(sharers) >= CHECKED_FROM {
            let available = machine::available_memory()? / sharers;
            if bytes > available {
                let [bytes, available] = [bytes, available].map(|bytes| format_bytes(bytes as u64));
                bail!(Runtime, "an array operation needs {bytes} to work in, but the machine has {available} for it");
            }
        }
        let words = allocate(bytes.div_ceil(8));
        // SAFETY: the pointer came from a box, and an `UnsafeCell` has the layout of what it holds.
        let scratch = Scratch { words: unsafe { Box::from_raw(words as *mut UnsafeCell<[MaybeUninit<u64>]>) }, bytes };
        let start = scratch.span().start().as_ptr();
        let skipped = start.align_offset(HUGE_PAGE);
        if bytes >= skipped + HUGE_PAGE {
            let len = (bytes - skipped) / HUGE_PAGE * HUGE_PAGE;
            // SAFETY: the range is in the allocation, and the advice, which a kernel may refuse, changes no byte.
            let _ = unsafe { madvise(start.add(skipped).cast(), len, Advice::LinuxHugepage) };
        }
        Ok(scratch)
    }

    pub fn span(&self) -> Span<'_> {
        let start = NonNull::new(self.words.get().cast()).expect("a box is never null");
        // SAFETY: the words cover `bytes`, live as long as `self`, and are reached only through spans.
        unsafe { Span::from_raw(start, self.bytes) }
    }
}
