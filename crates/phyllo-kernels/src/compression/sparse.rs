//! Chosen elements: their count, their positions as a list or a bitmap, whichever is smaller, and their values.

use super::{Float, same_length};
use crate::Result;

const INDEX: usize = size_of::<u32>();

enum Layout {
    /// Every element is there, so no position is.
    Whole,
    List,
    Bitmap,
}

/// The form of the positions, and their size.
fn layout(length: usize, count: usize) -> (Layout, usize) {
    match length.div_ceil(8) {
        _ if count == length => (Layout::Whole, 0),
        bitmap if bitmap < INDEX * count => (Layout::Bitmap, bitmap),
        _ => (Layout::List, INDEX * count),
    }
}

pub fn payload_size<T>(length: usize, count: usize) -> usize {
    INDEX + layout(length, count).1 + count * size_of::<T>()
}

pub fn payload_limit<T>(length: usize) -> usize {
    INDEX + length.div_ceil(8) + length * size_of::<T>()
}

pub fn positions<T: Float>(values: &[T], mut chosen: impl FnMut(T) -> bool) -> Vec<u32> {
    values.iter().zip(0..).filter(|&(&value, _)| chosen(value)).map(|(_, position)| position).collect()
}

/// The `count` largest magnitudes. Among equals, the first win.
pub fn largest<T: Float>(values: &[T], count: usize, scratch: &mut [T]) -> Result<Vec<u32>> {
    same_length(values, scratch)?;
    let count = count.min(values.len());
    if count == 0 {
        return Ok(Vec::new());
    }
    let keys: &mut [T::Bits] = bytemuck::cast_slice_mut(scratch);
    keys.iter_mut().zip(values).for_each(|(key, value)| *key = value.magnitude_bits());
    let (_, &mut least, above) = keys.select_nth_unstable(values.len() - count);
    let mut ties = 1 + above.iter().filter(|&&key| key == least).count();
    Ok(positions(values, |value| {
        let key = value.magnitude_bits();
        let tied = key == least && ties > 0;
        ties -= usize::from(tied);
        key > least || tied
    }))
}

/// The magnitudes above `|mean| + sigma * standard deviation`.
pub fn outliers<T: Float>(values: &[T], sigma: f64) -> Vec<u32> {
    let length = values.len() as f64;
    let mean = values.iter().map(|value| value.widen()).sum::<f64>() / length;
    let variance = values.iter().map(|value| (value.widen() - mean).powi(2)).sum::<f64>() / length;
    let bound = mean.abs() + sigma * variance.sqrt();
    positions(values, |value| value.widen().abs() > bound)
}

pub fn encode<T: Float>(values: &[T], residual: &mut [T], payload: &mut [u8], positions: &[u32]) -> usize {
    let (layout, size) = layout(values.len(), positions.len());
    let (head, rest) = payload.split_at_mut(INDEX);
    let (places, sent) = rest.split_at_mut(size);
    head.copy_from_slice(&(positions.len() as u32).to_ne_bytes());
    match layout {
        Layout::Whole => {}
        Layout::List => places.copy_from_slice(bytemuck::cast_slice(positions)),
        Layout::Bitmap => {
            places.fill(0);
            positions.iter().for_each(|&position| places[position as usize / 8] |= 1 << (position % 8));
        }
    }
    residual.copy_from_slice(values);
    for (&position, bytes) in positions.iter().zip(sent.chunks_exact_mut(size_of::<T>())) {
        bytes.copy_from_slice(bytemuck::bytes_of(&values[position as usize]));
        residual[position as usize] = T::zeroed();
    }
    payload_size::<T>(values.len(), positions.len())
}

/// The bytes that it took, or `None` if the payload is corrupt.
pub fn add<T: Float>(payload: &[u8], sum: &mut [T]) -> Option<usize> {
    let (head, rest) = payload.split_first_chunk::<INDEX>()?;
    let (length, count) = (sum.len(), u32::from_ne_bytes(*head) as usize);
    let (layout, size) = layout(length, count);
    let (places, rest) = rest.split_at_checked(size)?;
    let mut sent = rest.get(..count * size_of::<T>())?.chunks_exact(size_of::<T>());
    let mut add_next = |position: usize| {
        let total = sum.get_mut(position)?;
        *total = *total + bytemuck::pod_read_unaligned(sent.next()?);
        Some(())
    };
    match layout {
        Layout::Whole => (0..length).try_for_each(add_next)?,
        Layout::List => {
            places.as_chunks().0.iter().try_for_each(|&bytes| add_next(u32::from_ne_bytes(bytes) as usize))?
        }
        Layout::Bitmap => {
            for (index, &byte) in places.iter().enumerate() {
                let mut left = byte;
                while left != 0 {
                    add_next(8 * index + left.trailing_zeros() as usize)?;
                    left &= left - 1;
                }
            }
        }
    }
    sent.next().is_none().then(|| payload_size::<T>(length, count))
}
