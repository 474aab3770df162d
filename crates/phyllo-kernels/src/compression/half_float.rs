//! IEEE half floats, converted a block at a time so that the CPU's own instructions do it.

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::Float;

const BLOCK: usize = 1024;

pub fn encode<T: Float>(values: &[T], residual: &mut [T], payload: &mut [u8]) {
    let (mut singles, mut halves) = ([0f32; BLOCK], [f16::ZERO; BLOCK]);
    let largest = f16::MAX.to_f32();
    for ((values, residual), bytes) in
        values.chunks(BLOCK).zip(residual.chunks_mut(BLOCK)).zip(payload.chunks_mut(2 * BLOCK))
    {
        let (singles, halves) = (&mut singles[..values.len()], &mut halves[..values.len()]);
        // Saturating keeps a finite gradient finite; the excess waits in the residual.
        for (single, value) in singles.iter_mut().zip(values) {
            *single = (value.widen() as f32).clamp(-largest, largest);
        }
        halves.convert_from_f32_slice(singles);
        bytes.copy_from_slice(bytemuck::cast_slice(halves.reinterpret_cast()));
        halves.convert_to_f32_slice(singles);
        for ((rest, &value), &sent) in residual.iter_mut().zip(values).zip(&*singles) {
            *rest = value - T::narrow(sent.into());
        }
    }
}

pub fn add<T: Float>(payload: &[u8], sum: &mut [T]) {
    let (mut singles, mut halves) = ([0f32; BLOCK], [f16::ZERO; BLOCK]);
    for (sum, bytes) in sum.chunks_mut(BLOCK).zip(payload.chunks(2 * BLOCK)) {
        let (singles, halves) = (&mut singles[..sum.len()], &mut halves[..sum.len()]);
        bytemuck::cast_slice_mut(halves.reinterpret_cast_mut()).copy_from_slice(bytes);
        halves.convert_to_f32_slice(singles);
        for (total, &sent) in sum.iter_mut().zip(&*singles) {
            *total = *total + T::narrow(sent.into());
        }
    }
}
