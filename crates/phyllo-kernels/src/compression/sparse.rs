//! Sparsification. A payload holds some chosen elements: their count, their positions as a list or a bitmap,
//! whichever is smaller, and their values.

use std::f64::consts::{PI, SQRT_2};

use bytemuck::Zeroable;

use super::float::Float;
use crate::Result;
use crate::span::{ConstSpan, Span, Volatile};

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

pub fn positions<T: Float>(values: &[Volatile<T>], mut chosen: impl FnMut(T) -> bool) -> Vec<u32> {
    values.iter().zip(0..).filter(|(value, _)| chosen(value.get())).map(|(_, position)| position).collect()
}

/// The `count` largest magnitudes, of which the first win among equals. A streaming selection finds the least of them
/// in linear time: whenever it has four times `count` candidates, it keeps the largest quarter.
pub fn largest<T: Float>(values: &[Volatile<T>], count: usize) -> Vec<u32> {
    let count = count.min(values.len());
    if count == 0 {
        return Vec::new();
    }
    let keep_largest = |keys: &mut Vec<T::Bits>| {
        keys.select_nth_unstable_by(count - 1, |a, b| b.cmp(a));
        keys.truncate(count);
        keys[count - 1]
    };
    let (mut candidates, mut least) = (Vec::with_capacity(values.len().min(4 * count)), T::Bits::zeroed());
    for key in values.iter().map(|value| value.get().magnitude_bits()) {
        if key > least {
            candidates.push(key);
            if candidates.len() == 4 * count {
                least = keep_largest(&mut candidates);
            }
        }
    }
    // Zeros were never candidates, and make up any shortfall.
    candidates.resize(candidates.len().max(count), T::Bits::zeroed());
    let least = keep_largest(&mut candidates);
    let mut ties = candidates.iter().filter(|&&key| key == least).count();
    let mut chosen = positions(values, |value| {
        let key = value.magnitude_bits();
        let tied = key == least && ties > 0;
        ties -= usize::from(tied);
        key > least || tied
    });
    // There are more only if a write has raced with the two passes.
    chosen.truncate(count);
    chosen
}

/// The magnitudes above `|mean| + sigma * standard deviation`.
///
/// A scalar or a constant tensor has none, and neither has any multiple of it, so its residual would grow for ever.
/// Such a tensor gives as many of its largest magnitudes as normally distributed values would have outliers.
pub fn outliers<T: Float>(values: &[Volatile<T>], sigma: f64) -> Vec<u32> {
    let (length, widened) = (values.len() as f64, values.iter().map(|value| value.get().widen()));
    let mean = widened.clone().sum::<f64>() / length;
    let variance = widened.map(|value| (value - mean).powi(2)).sum::<f64>() / length;
    let bound = mean.abs() + sigma * variance.sqrt();
    let outliers = positions(values, |value| value.widen().abs() > bound);
    if !outliers.is_empty() || values.iter().all(|value| value.get().widen() == 0.0) {
        return outliers;
    }
    largest(values, ((normal_tails(sigma) * length).ceil() as usize).max(1))
}

/// The fraction of a normal distribution beyond `sigma` deviations on either side, overestimated by at most 6%.
fn normal_tails(sigma: f64) -> f64 {
    let x = sigma / SQRT_2;
    2.0 * (-x * x).exp() / (PI.sqrt() * (x + (x * x + 4.0 / PI).sqrt()))
}

/// Returns the payload's size.
pub fn encode<T: Float>(
    values: &[Volatile<T>],
    residual: &[Volatile<T>],
    payload: Span<'_>,
    positions: &[u32],
) -> Result<usize> {
    let (layout, size) = layout(values.len(), positions.len());
    let places = payload.slice(INDEX, size)?;
    payload.write(0, &(positions.len() as u32).to_ne_bytes())?;
    match layout {
        Layout::Whole => {}
        Layout::List => places.copy_from(bytemuck::cast_slice::<_, u8>(positions))?,
        Layout::Bitmap => {
            places.zero();
            let bitmap = places.elements::<u8>()?;
            positions.iter().for_each(|&at| bitmap[at as usize / 8].update(|byte| byte | 1 << (at % 8)));
        }
    }
    Span::of_elements(residual).copy_from(Span::of_elements(values))?;
    let mut end = INDEX + size;
    for rest in positions.iter().map(|&position| &residual[position as usize]) {
        payload.write(end, bytemuck::bytes_of(&rest.get()))?;
        rest.set(T::zeroed());
        end += size_of::<T>();
    }
    Ok(end)
}

/// The bytes that it took, or `None` if the payload is corrupt.
pub fn add<T: Float>(payload: ConstSpan<'_>, sum: &[Volatile<T>]) -> Option<usize> {
    let (length, count) = (sum.len(), payload.load::<u32>(0).ok()? as usize);
    let (layout, size) = layout(length, count);
    let payload = payload.slice(0, payload_size::<T>(length, count)).ok()?.to_vec();
    let (places, sent) = payload[INDEX..].split_at(size);
    let mut sent = sent.chunks_exact(size_of::<T>());
    let mut add_next = |position: usize| {
        let value: T = bytemuck::pod_read_unaligned(sent.next()?);
        sum.get(position).map(|total| total.update(|total| total + value))
    };
    match layout {
        Layout::Whole => (0..length).try_for_each(add_next)?,
        Layout::List => {
            places.as_chunks().0.iter().try_for_each(|&bytes| add_next(u32::from_ne_bytes(bytes) as usize))?
        }
        Layout::Bitmap => {
            for (index, mut left) in places.iter().copied().enumerate() {
                while left != 0 {
                    add_next(8 * index + left.trailing_zeros() as usize)?;
                    left &= left - 1;
                }
            }
        }
    }
    sent.next().is_none().then_some(payload.len())
}
