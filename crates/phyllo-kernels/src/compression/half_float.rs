//! IEEE half floats, converted a block at a time so that the CPU's own instructions do it.

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::float::Float;
use crate::Result;
use crate::multiversion::multiversion;
use crate::span::{Bulk, ConstSpan, Span, Volatile};

const BLOCK: usize = 256;

pub fn encode<T: Float>(values: &[Volatile<T>], residual: &[Volatile<T>], payload: Span<'_>) -> Result<()> {
    multiversion!({
        let (mut block, mut singles, mut halves) = ([T::zeroed(); BLOCK], [0f32; BLOCK], [f16::ZERO; BLOCK]);
        let largest = f16::MAX.to_f32();
        for (index, (values, residual)) in values.chunks(BLOCK).zip(residual.chunks(BLOCK)).enumerate() {
            let (block, singles) = (&mut block[..values.len()], &mut singles[..values.len()]);
            let halves = &mut halves[..values.len()];
            values.copy_to(block);
            // Saturating keeps a finite gradient finite; the excess waits in the residual.
            for (single, value) in singles.iter_mut().zip(&*block) {
                *single = (value.widen() as f32).clamp(-largest, largest);
            }
            halves.convert_from_f32_slice(singles);
            payload.write(2 * BLOCK * index, bytemuck::cast_slice::<_, u8>(halves.reinterpret_cast()))?;
            halves.convert_to_f32_slice(singles);
            block.iter_mut().zip(&*singles).for_each(|(value, &sent)| *value = *value - T::narrow(sent.into()));
            residual.copy_from(block);
        }
        Ok(())
    })
}

pub fn add<T: Float>(payload: ConstSpan<'_>, sum: &[Volatile<T>]) -> Result<usize> {
    multiversion!({
        let (mut totals, mut singles, mut halves) = ([T::zeroed(); BLOCK], [0f32; BLOCK], [f16::ZERO; BLOCK]);
        for (index, sum) in sum.chunks(BLOCK).enumerate() {
            let (totals, singles) = (&mut totals[..sum.len()], &mut singles[..sum.len()]);
            let halves = &mut halves[..sum.len()];
            payload.read(2 * BLOCK * index, bytemuck::cast_slice_mut(halves.reinterpret_cast_mut()))?;
            sum.copy_to(totals);
            halves.convert_to_f32_slice(singles);
            totals.iter_mut().zip(&*singles).for_each(|(total, &sent)| *total = *total + T::narrow(sent.into()));
            sum.copy_from(totals);
        }
        Ok(2 * sum.len())
    })
}
