//! A typed array of any element type, borrowed for one call.

use std::ptr::{NonNull, null_mut};

use napi::bindgen_prelude::*;
use napi::{check_status, sys};
use phyllo_core::{DType, bail};
use phyllo_kernels::span::Span;

/// Unlike napi-rs's own array types, this makes no Node-API reference and takes every element type. Declare it as
/// `#[napi(ts_arg_type = "ArrayBufferView")]`, and leave out the lifetime, so that it cannot outlive the call.
///
/// It lends only a span. Its buffer may be a SharedArrayBuffer, heap memory or the buffer of another argument.
pub struct Elements<'call> {
    pub dtype: DType,
    span: Span<'call>,
}

impl Elements<'_> {
    #[inline]
    pub fn span(&self) -> Span<'_> {
        self.span
    }

    pub fn overlaps(&self, other: &Elements) -> bool {
        self.span.overlaps(*other.span)
    }

    /// Checks the element type, for functions that take only one.
    pub fn expect(&self, dtype: DType) -> phyllo_core::Result<()> {
        if self.dtype != dtype {
            bail!(Tensor, "expected {} elements, but got {}", dtype.name(), self.dtype.name());
        }
        Ok(())
    }
}

impl TypeName for Elements<'_> {
    fn type_name() -> &'static str {
        "TypedArray"
    }

    fn value_type() -> ValueType {
        ValueType::Object
    }
}

impl FromNapiValue for Elements<'_> {
    unsafe fn from_napi_value(env: sys::napi_env, value: sys::napi_value) -> Result<Self> {
        let (mut kind, mut length, mut data) = (0, 0, null_mut());
        // SAFETY: the caller passes a live environment and value, and Node-API skips null outputs.
        let status = unsafe {
            sys::napi_get_typedarray_info(env, value, &mut kind, &mut length, &mut data, null_mut(), null_mut())
        };
        check_status!(status, "expected a typed array")?;
        let dtype = match kind {
            sys::TypedarrayType::int8_array => DType::I8,
            sys::TypedarrayType::uint8_array => DType::U8,
            sys::TypedarrayType::int16_array => DType::I16,
            sys::TypedarrayType::uint16_array => DType::U16,
            sys::TypedarrayType::int32_array => DType::I32,
            sys::TypedarrayType::uint32_array => DType::U32,
            sys::TypedarrayType::bigint64_array => DType::I64,
            sys::TypedarrayType::biguint64_array => DType::U64,
            sys::TypedarrayType::float32_array => DType::F32,
            sys::TypedarrayType::float64_array => DType::F64,
            _ => return Err(Error::new(Status::InvalidArg, "this kind of typed array is not supported")),
        };
        // SAFETY: the argument keeps its buffer alive, and no JavaScript runs to detach it while the call uses it.
        let span = |start| unsafe { Span::from_raw(start, length * dtype.width()) };
        // An empty or detached array has no pointer.
        Ok(Elements { dtype, span: NonNull::new(data.cast()).map_or(Span::EMPTY, span) })
    }
}

/// A task's buffers, from the arguments that it was given.
#[inline]
pub fn lend<'a, const N: usize>(arrays: [Option<&'a Elements>; N]) -> phyllo_core::comm::Buffers<'a> {
    std::array::from_fn(|index| arrays.get(index).copied().flatten().map_or(Span::EMPTY, Elements::span))
}
