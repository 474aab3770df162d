//! Gradient compression with error feedback.
//!
//! A compressor reads finite `values`, writes a payload, and leaves in `residual` all that the payload lacks.
//! Payloads are in the host's byte order and have no alignment.

mod half_float;
mod quantize;
mod random;
pub mod sampled;
mod sparse;
#[cfg(test)]
mod tests;

use std::ops::{Add, Div, Mul, Sub};

use bytemuck::Pod;

use crate::{Result, bail};

/// The element types of gradients.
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

/// The compressors whose payloads each rank chooses for itself. See [`sampled`] for the others.
#[derive(Clone, Copy, Debug)]
pub enum Compressor {
    Fp16,
    TopK { count: usize },
    Threshold { least: f64 },
    Gaussian { sigma: f64 },
    Quantization { bits: u32 },
}

impl Compressor {
    /// The codes are those of `src/horovod/compression/compressors.ts`.
    pub fn from_code(code: u32, parameter: f64) -> Result<Compressor> {
        Ok(match code {
            0 => Compressor::Fp16,
            1 => Compressor::TopK { count: parameter as usize },
            2 => Compressor::Threshold { least: parameter },
            3 => Compressor::Gaussian { sigma: parameter },
            4 if (1.0..=16.0).contains(&parameter) => Compressor::Quantization { bits: parameter as u32 },
            _ => bail!(Tensor, "there is no compressor {code} with the parameter {parameter}"),
        })
    }

    /// The most bytes that `length` elements can take. It is exact for `Fp16` and `Quantization`.
    pub fn payload_limit<T: Float>(self, length: usize) -> usize {
        match self {
            Compressor::Fp16 => 2 * length,
            Compressor::Quantization { bits } => quantize::payload_size::<T>(length, bits),
            Compressor::TopK { count } => sparse::payload_size::<T>(length, count.min(length)),
            Compressor::Threshold { .. } | Compressor::Gaussian { .. } => sparse::payload_limit::<T>(length),
        }
    }

    /// Returns the payload's size. `TopK` alone uses `scratch`, which it needs as long as `values`.
    pub fn compress<T: Float>(
        self,
        values: &[T],
        residual: &mut [T],
        payload: &mut [u8],
        scratch: &mut [T],
        seed: u32,
    ) -> Result<usize> {
        same_length(values, residual)?;
        let limit = self.payload_limit::<T>(values.len());
        let Some(payload) = payload.get_mut(..limit) else {
            bail!(Tensor, "a payload may need {limit} bytes, but has room for {}", payload.len());
        };
        let positions = match self {
            Compressor::Fp16 => {
                half_float::encode(values, residual, payload);
                return Ok(limit);
            }
            Compressor::Quantization { bits } => {
                quantize::encode(values, residual, payload, bits, seed);
                return Ok(limit);
            }
            Compressor::TopK { count } => sparse::largest(values, count, scratch)?,
            Compressor::Threshold { least } => sparse::positions(values, |value| value.widen().abs() >= least),
            Compressor::Gaussian { sigma } => sparse::outliers(values, sigma),
        };
        Ok(sparse::encode(values, residual, payload, &positions))
    }

    /// Adds the tensor at the start of `payload` to `sum`, and returns how many bytes it took.
    pub fn add_decompressed<T: Float>(self, payload: &[u8], sum: &mut [T]) -> Result<usize> {
        let whole = payload.get(..self.payload_limit::<T>(sum.len()));
        let size = match self {
            Compressor::Fp16 => whole.inspect(|bytes| half_float::add(bytes, sum)).map(<[u8]>::len),
            Compressor::Quantization { bits } => {
                whole.inspect(|bytes| quantize::add(bytes, sum, bits)).map(<[u8]>::len)
            }
            _ => sparse::add(payload, sum),
        };
        match size {
            Some(size) => Ok(size),
            None => bail!(Communication, "a compressed gradient of {} elements arrived corrupt", sum.len()),
        }
    }
}

/// Adds `values` to `sum`, and says whether every element of the result is finite.
pub fn accumulate<T: Float>(sum: &mut [T], values: &[T]) -> Result<bool> {
    same_length(sum, values)?;
    Ok(sum.iter_mut().zip(values).fold(true, |finite, (total, &value)| {
        *total = *total + value;
        finite & total.finite()
    }))
}

pub fn divide<T: Float>(values: &mut [T], divisor: f64) {
    let divisor = T::narrow(divisor);
    values.iter_mut().for_each(|value| *value = *value / divisor);
}

fn same_length<A, B>(first: &[A], second: &[B]) -> Result<()> {
    if first.len() != second.len() {
        bail!(Tensor, "expected {} elements, but got {}", first.len(), second.len());
    }
    Ok(())
}
