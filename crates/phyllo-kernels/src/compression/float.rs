//! The element types of gradients.

use std::ops::{Add, Div, Mul, Sub};

use bytemuck::Pod;

use crate::{Result, bail};

pub trait Float:
    Pod + PartialOrd + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    /// An integer of the same width, whose order on magnitudes is the float's.
    type Bits: Pod + Ord;
    fn magnitude_bits(self) -> Self::Bits;
    fn narrow(value: f64) -> Self;
    fn widen(self) -> f64;
    fn finite(self) -> bool;
}

macro_rules! float {
    ($type:ty, $bits:ty) => {
        impl Float for $type {
            type Bits = $bits;
            #[inline]
            fn magnitude_bits(self) -> $bits {
                self.abs().to_bits()
            }
            #[inline]
            fn narrow(value: f64) -> Self {
                value as $type
            }
            #[inline]
            fn widen(self) -> f64 {
                self.into()
            }
            #[inline]
            fn finite(self) -> bool {
                self.is_finite()
            }
        }
    };
}
float!(f32, u32);
float!(f64, u64);

pub fn same_length<A, B>(first: &[A], second: &[B]) -> Result<()> {
    if first.len() != second.len() {
        bail!(Tensor, "expected {} elements, but got {}", first.len(), second.len());
    }
    Ok(())
}
