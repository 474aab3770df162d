//! Gradient compression with error feedback.
//!
//! A compressor reads finite `values`, writes a payload, and leaves in `residual` all that the payload lacks.
//! Payloads are in the host's byte order and have no alignment. Any of the arrays may be shared memory: a write that
//! races with a kernel spoils the numbers, and nothing else.

mod float;
mod half_float;
mod quantize;
mod random;
pub mod sampled;
mod sparse;
#[cfg(test)]
mod tests;

pub use self::float::Float;
use self::float::same_length;
use crate::multiversion::multiversion;
use crate::span::{Bulk, ConstSpan, Span, Volatile};
use crate::{Error, Kind, Result, bail};

crate::coded_enum! {
    "compressor",
    /// The kinds of `Compressor`, for JavaScript.
    enum Code { Fp16, TopK, Threshold, Gaussian, Quantization }
}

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
    pub fn from_code(code: u32, parameter: f64) -> Result<Compressor> {
        Ok(match Code::ALL.get(code as usize) {
            Some(Code::Fp16) => Compressor::Fp16,
            Some(Code::TopK) => Compressor::TopK { count: parameter as usize },
            Some(Code::Threshold) => Compressor::Threshold { least: parameter },
            Some(Code::Gaussian) => Compressor::Gaussian { sigma: parameter },
            Some(Code::Quantization) if (1.0..=16.0).contains(&parameter) => {
                Compressor::Quantization { bits: parameter as u32 }
            }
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

    /// Returns the payload's size.
    pub fn compress<T: Float>(
        self,
        values: &[Volatile<T>],
        residual: &[Volatile<T>],
        payload: Span<'_>,
        seed: u32,
    ) -> Result<usize> {
        same_length(values, residual)?;
        let limit = self.payload_limit::<T>(values.len());
        if payload.len() < limit {
            bail!(Tensor, "a payload may need {limit} bytes, but has room for {}", payload.len());
        }
        let positions = match self {
            Compressor::Fp16 => return half_float::encode(values, residual, payload).map(|()| limit),
            Compressor::Quantization { bits } => {
                return quantize::encode(values, residual, payload, bits, seed).map(|()| limit);
            }
            Compressor::TopK { count } => sparse::largest(values, count),
            Compressor::Threshold { least } => sparse::positions(values, |value| value.widen().abs() >= least),
            Compressor::Gaussian { sigma } => sparse::outliers(values, sigma),
        };
        sparse::encode(values, residual, payload, &positions)
    }

    /// Adds the tensor at the start of `payload` to `sum`, and returns how many bytes it took.
    pub fn add_decompressed<T: Float>(self, payload: ConstSpan<'_>, sum: &[Volatile<T>]) -> Result<usize> {
        let size = match self {
            Compressor::Fp16 => half_float::add(payload, sum).ok(),
            Compressor::Quantization { bits } => quantize::add(payload, sum, bits).ok(),
            _ => sparse::add(payload, sum),
        };
        let corrupt = || format!("a compressed gradient of {} elements arrived corrupt", sum.len());
        size.ok_or_else(|| Error::new(Kind::Communication, corrupt()))
    }
}

/// Adds `values` to `sum`, and says whether every element of the result is finite.
pub fn accumulate<T: Float>(sum: &[Volatile<T>], values: &[Volatile<T>]) -> Result<bool> {
    same_length(sum, values)?;
    Ok(multiversion!({
        let (mut addends, mut done, mut finite) = ([T::zeroed(); 64], 0, true);
        sum.update_blocks(
            #[inline(always)]
            |totals| {
                let addends = &mut addends[..totals.len()];
                values[done..][..totals.len()].copy_to(addends);
                done += totals.len();
                finite &= totals.iter_mut().zip(&*addends).fold(true, |finite, (total, &value)| {
                    *total = *total + value;
                    finite & total.finite()
                });
            },
        );
        finite
    }))
}

pub fn divide<T: Float>(values: &[Volatile<T>], divisor: f64) {
    let divisor = T::narrow(divisor);
    multiversion!(values.update_blocks(|block| block.iter_mut().for_each(|value| *value = *value / divisor)));
}
