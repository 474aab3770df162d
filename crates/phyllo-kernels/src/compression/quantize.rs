//! Stochastic quantization, as in QSGD. Each bucket is a scale and then bit-packed levels, which are spread evenly from
//! minus the scale to the scale.

use super::float::Float;
use super::random::Random;
use crate::Result;
use crate::span::{Bulk, ConstSpan, Span, Volatile};

/// The elements in a bucket.
const BUCKET: usize = 512;
crate::typescript_constants!("compressor", BUCKET);
/// Room for a bucket's levels at 16 bits, and padding so that each can be accessed as part of a u32.
const PACKED_BYTES: usize = 2 * BUCKET + 4;

fn packed_size(length: usize, bits: u32) -> usize {
    (length * bits as usize).div_ceil(8)
}

pub fn payload_size<T>(length: usize, bits: u32) -> usize {
    length.div_ceil(BUCKET) * size_of::<T>() + packed_size(length, bits)
}

/// Half the highest level. From 3 bits on, one level is given up so that zero is among them.
fn middle(bits: u32) -> f64 {
    f64::from((1 << bits) - if bits < 3 { 1 } else { 2 }) / 2.0
}

#[inline]
fn value_of<T: Float>(level: u32, middle: f64, scale: T) -> T {
    T::narrow((f64::from(level) - middle) / middle) * scale
}

fn scale_of<T: Float>(values: &[T], bits: u32) -> T {
    let magnitudes = values.iter().map(|value| value.widen().abs());
    // With two levels at the extremes, rounding adds more error than it sends and the residual grows without
    // bound. At the mean magnitude, with larger values clipped, the expected error is always below the input.
    T::narrow(match bits {
        1 => magnitudes.map(|magnitude| magnitude / values.len() as f64).sum(),
        _ => magnitudes.fold(0.0, f64::max),
    })
}

pub fn encode<T: Float>(
    values: &[Volatile<T>],
    residual: &[Volatile<T>],
    payload: Span<'_>,
    bits: u32,
    seed: u32,
) -> Result<()> {
    let (middle, mut random) = (middle(bits), Random::new(seed));
    let (mut bucket, mut packed, mut offset) = ([T::zeroed(); BUCKET], [0u8; PACKED_BYTES], 0);
    for (values, residual) in values.chunks(BUCKET).zip(residual.chunks(BUCKET)) {
        let bucket = &mut bucket[..values.len()];
        values.copy_to(bucket);
        let scale = scale_of(bucket, bits);
        let (mut pending, mut pending_bits, mut written) = (0u64, 0, 0);
        for value in &mut *bucket {
            let place = (value.widen() / scale.widen() + 1.0) * middle;
            // The cast turns what lies below the lowest level, and the NaN of a zero scale, into level 0.
            let level = ((place + random.fraction()) as u32).min((2.0 * middle) as u32);
            *value = *value - value_of(level, middle, scale);
            pending |= u64::from(level) << pending_bits;
            pending_bits += bits;
            if pending_bits >= 32 {
                packed[written..written + 4].copy_from_slice(&(pending as u32).to_le_bytes());
                (pending, pending_bits, written) = (pending >> 32, pending_bits - 32, written + 4);
            }
        }
        packed[written..written + 4].copy_from_slice(&(pending as u32).to_le_bytes());
        residual.copy_from(bucket);
        payload.write(offset, bytemuck::bytes_of(&scale))?;
        payload.write(offset + size_of::<T>(), &packed[..packed_size(values.len(), bits)])?;
        offset += payload_size::<T>(values.len(), bits);
    }
    Ok(())
}

pub fn add<T: Float>(payload: ConstSpan<'_>, sum: &[Volatile<T>], bits: u32) -> Result<usize> {
    let (middle, mut packed, mut offset) = (middle(bits), [0u8; PACKED_BYTES], 0);
    for sum in sum.chunks(BUCKET) {
        let scale: T = payload.load(offset)?;
        payload.read(offset + size_of::<T>(), &mut packed[..packed_size(sum.len(), bits)])?;
        for (index, total) in sum.iter().enumerate() {
            let bit = index * bits as usize;
            let word = u32::from_le(bytemuck::pod_read_unaligned(&packed[bit / 8..bit / 8 + 4]));
            total.update(|total| total + value_of((word >> (bit % 8)) & ((1 << bits) - 1), middle, scale));
        }
        offset += payload_size::<T>(sum.len(), bits);
    }
    Ok(offset)
}
