//! One PE's memory file, mapped whole.

use std::ops::Range;
use std::os::fd::AsFd;
use std::ptr::{NonNull, null_mut};

use phyllo_kernels::error::format_bytes;
use phyllo_kernels::span::Span;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous, munmap};

use super::machine::address_space_advice;
use crate::{Error, Result};

pub const HUGE_PAGE: usize = 2 << 20;

pub struct Mapping {
    reservation: NonNull<u8>,
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: the memory is shared with other processes already, and is reached only through spans.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// The file is sparse, so this costs only address space. It starts on a huge page, as the
    /// kernel uses one only where address and file offset agree.
    pub fn new(file: impl AsFd, len: usize) -> Result<Mapping> {
        let failed = |cause| {
            let purpose = format!("map a heap of {}", format_bytes(len as u64));
            Error::system(&purpose, format_args!("{cause}. {}", address_space_advice()))
        };
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: the kernel chooses a free address.
        let reserved = unsafe { mmap_anonymous(null_mut(), len + HUGE_PAGE, ProtFlags::empty(), flags) };
        let reservation = NonNull::new(reserved.map_err(failed)?.cast::<u8>()).expect("mmap never returns null");
        // SAFETY: the reservation has a huge page to spare.
        let start = unsafe { reservation.add(reservation.align_offset(HUGE_PAGE)) };
        let mapping = Mapping { reservation, start, len };
        let (address, access) = (start.as_ptr().cast(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: both calls touch only the reservation, which nothing else uses.
        unsafe {
            mmap(address, len, access, MapFlags::SHARED | MapFlags::FIXED, file, 0).map_err(failed)?;
            madvise(address, len, Advice::LinuxDontDump).map_err(failed)?;
        }
        Ok(mapping)
    }

    #[inline]
    pub fn span(&self) -> Span<'_> {
        // SAFETY: the range stays mapped until `self` is dropped, and the file is sealed against shrinking.
        unsafe { Span::from_raw(self.start, self.len) }
    }

    /// Asks for huge pages, which spare random access most of its TLB misses. They are an
    /// optimisation that older kernels and fragmented memory refuse, so the answer is ignored.
    pub fn prefer_huge_pages(&self, range: Range<usize>) {
        const MADV_COLLAPSE: i32 = 25;
        if let Ok(span) = self.span().slice(range.start, range.len()) {
            // SAFETY: the range is in this mapping, and the advice leaves its contents as they are.
            unsafe { libc::madvise(span.start().as_ptr().cast(), span.len(), MADV_COLLAPSE) };
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: every span borrowed `self`, so none is left.
        let _ = unsafe { munmap(self.reservation.as_ptr().cast(), self.len + HUGE_PAGE) };
    }
}
