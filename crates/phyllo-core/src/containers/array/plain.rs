//! Reaching elements that others may be changing, without atomic instructions.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use super::with_width;
use crate::Result;
use phyllo_kernels::element::Element;
use phyllo_kernels::span::Span;

/// Access that never tears an element, and promises no more.
pub trait Plain: Element {
    fn read(atom: &Self::Atom) -> Self;
    fn write(atom: &Self::Atom, value: Self);
}

macro_rules! plain {
    ($($atom:ty: $($type:ty),+;)+) => { $($(
        impl Plain for $type {
            #[inline(always)]
            fn read(atom: &$atom) -> Self {
                bytemuck::cast(atom.load(Relaxed))
            }

            #[inline(always)]
            fn write(atom: &$atom, value: Self) {
                atom.store(bytemuck::cast(value), Relaxed);
            }
        }
    )+)+ };
}
plain! { AtomicU8: i8, u8; AtomicU16: i16, u16; AtomicU32: i32, u32, f32; AtomicU64: i64, u64, f64; }

/// A line that is about to be written is fetched for ownership, which spares a second trip to its last writer.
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

/// Elements at a stride, which counts elements.
type Strided<'a> = (Span<'a>, usize);

/// Copies `count` elements. With `whole`, a racing access never sees one torn, which `memcpy` does not promise.
#[inline]
pub fn copy(width: usize, whole: bool, from: Strided<'_>, to: Strided<'_>, count: usize) -> Result<()> {
    let extent = |(span, stride): Strided<'_>| span.slice(0, ((count - 1) * stride + 1) * width).map(drop);
    if count == 0 {
        return Ok(());
    }
    if from.1 == 1 && to.1 == 1 && (!whole || width == 1) {
        return to.0.copy_from(from.0.slice(0, count * width)?);
    }
    extent(from).and(extent(to))?;
    with_width!(width, T => {
        let (source, target) = (from.0.atoms()?, to.0.atoms()?);
        for index in 0..count {
            // SAFETY: the last element on each side was just checked against its span.
            unsafe { T::write(target.get_unchecked(index * to.1), T::read(source.get_unchecked(index * from.1))) };
        }
    });
    Ok(())
}
