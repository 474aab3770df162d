//! The bulk copy to and from memory that others may write.

/// `memmove`, with a result that the compiler cannot see through.
///
/// A copy that races with a writer gives a mix of old and new bytes. Left to itself, the compiler could drop the copy
/// and read the source again later, so that a value which passed a check changes before its use.
///
/// # Safety
/// `source` is readable and `target` is writable for `bytes`. They may overlap.
#[inline(always)]
pub unsafe fn copy(source: *const u8, target: *mut u8, bytes: usize) {
    // SAFETY: the caller vouches for both ranges. The assembly is empty, but counts as a write to the target.
    unsafe {
        source.copy_to(target, bytes);
        std::arch::asm!("/* {} */", in(reg) target, options(nostack, preserves_flags));
    }
}
