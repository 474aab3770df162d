//! The gradient kernels of `phyllo/horovod`.

use bytemuck::Pod;
use napi::bindgen_prelude::*;
use napi_derive::napi;
use phyllo_core::{DType, bail};
use phyllo_kernels::compression::{self, Compressor, sampled};
use phyllo_kernels::span::Volatile;

use crate::elements::Elements;
use crate::error::guard;

/// Evaluates `$body` with `$T` as the type that the `$floats` share. It refuses arrays that overlap.
macro_rules! with_floats {
    ([$($floats:ident),+], [$($others:ident),*], $T:ident => $body:expr) => {
        guard(|| match float_type(&[$(&$floats),+], &[$(&$others),*])? {
            DType::F32 => {
                type $T = f32;
                $body
            }
            _ => {
                type $T = f64;
                $body
            }
        })
    };
}

fn float_type(floats: &[&Elements], others: &[&Elements]) -> phyllo_core::Result<DType> {
    let dtype = floats[0].dtype;
    if !dtype.is_float() {
        bail!(Tensor, "a gradient has f32 or f64 elements, not {}", dtype.name());
    }
    floats.iter().try_for_each(|elements| elements.expect(dtype))?;
    let all = || floats.iter().chain(others);
    if all().enumerate().any(|(index, first)| all().skip(index + 1).any(|second| first.overlaps(second))) {
        bail!(Tensor, "the arrays of a gradient kernel must not overlap");
    }
    Ok(dtype)
}

fn view<'a, T: Pod>(array: &'a Elements) -> phyllo_core::Result<&'a [Volatile<T>]> {
    array.span().elements()
}

fn indices<'a>(positions: &'a Elements) -> phyllo_core::Result<&'a [Volatile<u32>]> {
    positions.expect(DType::U32).and_then(|()| view(positions))
}

#[napi(ts_args_type = "sum: ArrayBufferView, values: ArrayBufferView")]
pub fn gradient_accumulate(sum: Elements, values: Elements) -> Result<bool> {
    with_floats!([sum, values], [], T => {
        compression::accumulate::<T>(view(&sum)?, view(&values)?)
    })
}

#[napi(ts_args_type = "values: ArrayBufferView, divisor: number")]
pub fn gradient_divide(values: Elements, divisor: f64) -> Result<()> {
    with_floats!([values], [], T => {
        compression::divide::<T>(view(&values)?, divisor);
        Ok(())
    })
}

#[napi]
pub fn gradient_payload_limit(code: u32, parameter: f64, length: u32, width: u32) -> Result<f64> {
    guard(|| {
        let limit = if width == 4 { Compressor::payload_limit::<f32> } else { Compressor::payload_limit::<f64> };
        Ok(limit(Compressor::from_code(code, parameter)?, length as usize) as f64)
    })
}

#[napi(ts_args_type = "code: number, parameter: number, seed: number, values: ArrayBufferView, \
    residual: ArrayBufferView, payload: Uint8Array")]
pub fn gradient_compress(
    code: u32,
    parameter: f64,
    seed: u32,
    values: Elements,
    residual: Elements,
    payload: Elements,
) -> Result<f64> {
    with_floats!([values, residual], [payload], T => {
        let compressor = Compressor::from_code(code, parameter)?;
        Ok(compressor.compress::<T>(view(&values)?, view(&residual)?, payload.span(), seed)? as f64)
    })
}

#[napi(ts_args_type = "code: number, parameter: number, payload: Uint8Array, sum: ArrayBufferView")]
pub fn gradient_add_decompressed(code: u32, parameter: f64, payload: Elements, sum: Elements) -> Result<f64> {
    with_floats!([sum], [payload], T => {
        let compressor = Compressor::from_code(code, parameter)?;
        Ok(compressor.add_decompressed::<T>(*payload.span(), view(&sum)?)? as f64)
    })
}

#[napi]
pub fn gradient_draw_count(length: u32, count: u32, seed: u32) -> Result<Uint32Array> {
    guard(|| Ok(sampled::draw_count(length, count, seed).into()))
}

#[napi]
pub fn gradient_draw_each(length: u32, probability: f64, seed: u32) -> Result<Uint32Array> {
    guard(|| Ok(sampled::draw_each(length, probability, seed).into()))
}

#[napi(
    ts_args_type = "values: ArrayBufferView, positions: Uint32Array, sent: ArrayBufferView, residual: ArrayBufferView"
)]
pub fn gradient_take(values: Elements, positions: Elements, sent: Elements, residual: Elements) -> Result<()> {
    with_floats!([values, sent, residual], [positions], T => {
        sampled::take::<T>(view(&values)?, indices(&positions)?, view(&sent)?, view(&residual)?)
    })
}

#[napi(ts_args_type = "values: ArrayBufferView, positions: Uint32Array, received: ArrayBufferView")]
pub fn gradient_spread(values: Elements, positions: Elements, received: Elements) -> Result<()> {
    with_floats!([values, received], [positions], T => {
        sampled::spread::<T>(view(&values)?, indices(&positions)?, view(&received)?)
    })
}
