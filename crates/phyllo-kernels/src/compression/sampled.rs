//! Positions that every rank draws from one seed, so that only values travel and can be summed on the way.

use super::float::{Float, same_length};
use super::random::Random;
use crate::span::{Span, Volatile};
use crate::{Error, Kind, Result};

/// `count` distinct positions below `length`, by Floyd's algorithm.
pub fn draw_count(length: u32, count: u32, seed: u32) -> Vec<u32> {
    let mut random = Random::new(seed);
    let mut taken = vec![0u64; length.div_ceil(64) as usize];
    let bit = |position: u32| (position as usize / 64, 1u64 << (position % 64));
    (length.saturating_sub(count)..length)
        .map(|last| {
            let drawn = random.below(last + 1);
            let position = if taken[bit(drawn).0] & bit(drawn).1 == 0 { drawn } else { last };
            taken[bit(position).0] |= bit(position).1;
            position
        })
        .collect()
}

/// Each position below `length` with the given probability.
pub fn draw_each(length: u32, probability: f64, seed: u32) -> Vec<u32> {
    let mut random = Random::new(seed);
    (0..length).filter(|_| random.fraction() < probability).collect()
}

/// Copies the values at `positions` to `sent`, and all the others to `residual`.
pub fn take<T: Float>(
    values: &[Volatile<T>],
    positions: &[Volatile<u32>],
    sent: &[Volatile<T>],
    residual: &[Volatile<T>],
) -> Result<()> {
    same_length(values, residual)?;
    same_length(positions, sent)?;
    Span::of_elements(residual).copy_from(Span::of_elements(values))?;
    for (position, sent) in positions.iter().zip(sent) {
        let rest = element(residual, position.get())?;
        sent.set(rest.get());
        rest.set(T::zeroed());
    }
    Ok(())
}

/// Makes `values` zero but for `received` at `positions`.
pub fn spread<T: Float>(values: &[Volatile<T>], positions: &[Volatile<u32>], received: &[Volatile<T>]) -> Result<()> {
    same_length(positions, received)?;
    Span::of_elements(values).zero();
    for (position, value) in positions.iter().zip(received) {
        element(values, position.get())?.set(value.get());
    }
    Ok(())
}

#[inline]
fn element<T>(gradient: &[T], position: u32) -> Result<&T> {
    let outside = || format!("position {position} is outside a gradient of {} elements", gradient.len());
    gradient.get(position as usize).ok_or_else(|| Error::new(Kind::Tensor, outside()))
}
