//! Software prefetch.

/// With `WRITES` the cache line is fetched for ownership, which saves a second trip to the core that last wrote it.
#[inline(always)]
pub fn prefetch<const WRITES: bool>(address: *const impl Sized) {
    macro_rules! hint {
        ($write:literal, $read:literal) => {
            // SAFETY: a prefetch never faults, and changes nothing that a program can see.
            unsafe {
                if WRITES {
                    std::arch::asm!($write, in(reg) address.addr(), options(nostack, nomem, preserves_flags));
                } else {
                    std::arch::asm!($read, in(reg) address.addr(), options(nostack, nomem, preserves_flags));
                }
            }
        };
    }
    #[cfg(target_arch = "x86_64")]
    hint!("prefetchw [{}]", "prefetcht0 [{}]");
    #[cfg(target_arch = "aarch64")]
    hint!("prfm pstl1keep, [{}]", "prfm pldl1keep, [{}]");
}
