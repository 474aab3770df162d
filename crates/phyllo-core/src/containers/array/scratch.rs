//! Private memory for an operation to work in.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use rustix::mm::{Advice, madvise};

use crate::memory::heap::machine;
use crate::{Result, bail};
use phyllo_kernels::error::format_bytes;
use phyllo_kernels::span::Span;

const HUGE_PAGE: usize = 2 << 20;
/// Asking the machine costs more than smaller amounts are worth.
const CHECKED_FROM: usize = 64 << 20;

type Words = [MaybeUninit<u64>];

pub struct Scratch {
    words: Box<UnsafeCell<Words>>,
    bytes: usize,
}

/// Memory whose pages the kernel may take whenever it needs them. Those that it leaves cost the next user no faults.
pub struct Idle(Scratch);

impl Scratch {
    /// Zero-filled.
    pub fn new(bytes: usize) -> Result<Scratch> {
        Scratch::beside(bytes, 1)
    }

    /// As `new`, where `sharers` PEs of this host ask for about as much at the same time.
    pub fn beside(bytes: usize, sharers: usize) -> Result<Scratch> {
        check_machine(bytes, sharers)?;
        let words = Box::into_raw(vec![0u64; bytes.div_ceil(8)].into_boxed_slice());
        // SAFETY: the pointer came from a box, and a `MaybeUninit` has the layout of what it holds.
        Ok(Scratch::of(unsafe { Box::from_raw(words as *mut Words) }, bytes))
    }

    /// As `beside`, without the cost of the zeros. It is `idle`, if that is long enough.
    ///
    /// # Safety
    /// No byte is read before it is written.
    pub unsafe fn unfilled(bytes: usize, sharers: usize, idle: Option<Idle>) -> Result<Scratch> {
        let idle = idle.map(|Idle(scratch)| scratch).filter(|scratch| scratch.bytes >= bytes);
        check_machine(bytes, sharers)?;
        Ok(idle.unwrap_or_else(|| Scratch::of(Box::new_uninit_slice(bytes.div_ceil(8)), bytes)))
    }

    /// None if it is too short to be worth keeping, or the kernel could not take it back.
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
        // SAFETY: this advice, which a kernel may refuse, changes no byte.
        unsafe { scratch.advise(Advice::LinuxHugepage) };
        scratch
    }

    /// Advises the kernel about the whole huge pages in the memory. True if there are any, and it accepts.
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

/// No page is taken until it is used, so each of the `sharers` may count only on its part of what is available.
fn check_machine(bytes: usize, sharers: usize) -> Result<()> {
    if bytes.saturating_mul(sharers) >= CHECKED_FROM {
        let available = machine::available_memory()?.bytes / sharers;
        if bytes > available {
            let [bytes, available] = [bytes, available].map(|bytes| format_bytes(bytes as u64));
            bail!(Runtime, "an array operation needs {bytes} to work in, but the machine has {available} for it");
        }
    }
    Ok(())
}
