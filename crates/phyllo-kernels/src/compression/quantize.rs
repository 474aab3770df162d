//! Buckets of a scale followed by bit-packed levels, spread evenly from minus the scale to the scale.

use super::Float;
use super::random::Random;

/// Elements a bucket, as in `src/horovod/compression/compressors.ts`.
const BUCKET: usize = 512;

pub fn payload_size<T>(length: usize, bits: u32) -> usize {
    length.div_ceil(BUCKET) * size_of::<T>() + (length * bits as usize).div_ceil(8)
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

pub fn encode<T: Float>(values: &[T], residual: &mut [T], payload: &mut [u8], bits: u32, seed: u32) {
    let (middle, mut random) = (middle(bits), Random::new(seed));
    let buckets = payload.chunks_mut(payload_size::<T>(BUCKET, bits));
    for ((values, residual), bucket) in values.chunks(BUCKET).zip(residual.chunks_mut(BUCKET)).zip(buckets) {
        let scale = scale_of(values, bits);
        let (head, packed) = bucket.split_at_mut(size_of::<T>());
        head.copy_from_slice(bytemuck::bytes_of(&scale));
        let (mut pending, mut pending_bits, mut written) = (0u64, 0, 0);
        for (&value, rest) in values.iter().zip(residual) {
            let place = (value.widen() / scale.widen() + 1.0) * middle;
            // The cast turns what lies below the lowest level, and the NaN of a zero scale, into level 0.
            let level = ((place + random.fraction()) as u32).min((2.0 * middle) as u32);
            *rest = value - value_of(level, middle, scale);
            pending |= u64::from(level) << pending_bits;
            pending_bits += bits;
            if pending_bits >= 32 {
                packed[written..written + 4].copy_from_slice(&(pending as u32).to_le_bytes());
                (pending, pending_bits, written) = (pending >> 32, pending_bits - 32, written + 4);
            }
        }
        let tail = &mut packed[written..];
        tail.copy_from_slice(&pending.to_le_bytes()[..tail.len()]);
    }
}

pub fn add<T: Float>(payload: &[u8], sum: &mut [T], bits: u32) {
    let middle = middle(bits);
    // Padded, so that every level can be read with one four-byte load.
    let mut padded = [0u8; 2 * BUCKET + 4];
    for (sum, bucket) in sum.chunks_mut(BUCKET).zip(payload.chunks(payload_size::<T>(BUCKET, bits))) {
        let (head, packed) = bucket.split_at(size_of::<T>());
        let scale: T = bytemuck::pod_read_unaligned(head);
        padded[..packed.len()].copy_from_slice(packed);
        for (index, total) in sum.iter_mut().enumerate() {
            let bit = index * bits as usize;
            let word = u32::from_le(bytemuck::pod_read_unaligned(&padded[bit / 8..bit / 8 + 4]));
            *total = *total + value_of((word >> (bit % 8)) & ((1 << bits) - 1), middle, scale);
        }
    }
}
