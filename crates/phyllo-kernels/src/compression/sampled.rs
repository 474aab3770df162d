//! Positions that every rank draws from one seed, so that only values travel and can be summed on the way.

use super::random::Random;
use super::{Float, same_length};
use crate::{Result, bail};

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
pub fn take<T: Float>(values: &[T], positions: &[u32], sent: &mut [T], residual: &mut [T]) -> Result<()> {
    same_length(values, residual)?;
    check(positions, sent, values.len())?;
    residual.copy_from_slice(values);
    for (&position, sent) in positions.iter().zip(sent) {
        *sent = std::mem::replace(&mut residual[position as usize], T::zeroed());
    }
    Ok(())
}

/// Makes `values` zero but for `received` at `positions`.
pub fn spread<T: Float>(values: &mut [T], positions: &[u32], received: &[T]) -> Result<()> {
    check(positions, received, values.len())?;
    values.fill(T::zeroed());
    positions.iter().zip(received).for_each(|(&position, &value)| values[position as usize] = value);
    Ok(())
}

fn check<T>(positions: &[u32], chosen: &[T], length: usize) -> Result<()> {
    if let Some(position) = positions.iter().find(|&&position| position as usize >= length) {
        bail!(Tensor, "position {position} is outside a gradient of {length} elements");
    }
    same_length(positions, chosen)
}
