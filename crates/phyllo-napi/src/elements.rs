//! A typed array of any element type, borrowed for one call.

use std::ptr::{NonNull, null_mut};

use napi::bindgen_prelude::*;
use napi::{check_status, sys};
use phyllo_core::{DType, bail};
use phyllo_kernels::span::Span;

/// Unlike napi-rs's own array types, this makes no reference and takes every element type.
/// Declare it as `#[napi(ts_arg_type = "ArrayBufferView")]`, and never keep it past the call.
pub struct Elements {
    pub dtype: DType,
    bytes: NonNull<[u8]>,
}

impl Elements {
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the argument keeps its buffer alive, and no JavaScript runs to detach it during the call.
        unsafe { self.bytes.as_ref() }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`. A caller with two arrays checks `overlaps` first.
        unsafe { self.bytes.as_mut() }
    }

    /// For code that allows overlap, as tasks do.
    #[inline]
    pub fn span(&self) -> Span<'_> {
        // SAFETY: as in `bytes`; `bytes_mut` cannot be called while the span borrows `self`.
        unsafe { Span::from_raw(self.bytes.cast(), self.bytes.len()) }
    }

    pub fn overlaps(&self, other: &Elements) -> bool {
        let start = |elements: &Elements| elements.bytes.addr().get();
        start(self) < start(other) + other.bytes.len() && start(other) < start(self) + self.bytes.len()
    }

    /// Checks the element type, for functions that take only one.
    pub fn expect(&self, dtype: DType) -> phyllo_core::Result<()> {
        if self.dtype != dtype {
            bail!(Tensor, "expected {} elements, but got {}", dtype.name(), self.dtype.name());
        }
        Ok(())
    }
}

impl TypeName for Elements {
    fn type_name() -> &'static str {
        "TypedArray"
    }

    fn value_type() -> ValueType {
        ValueType::Object
    }
}

impl FromNapiValue for Elements {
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
        // An empty or detached array has no pointer; this one is aligned for every element type.
        let start = NonNull::new(data.cast::<u8>()).unwrap_or(NonNull::<u64>::dangling().cast());
        let size = if data.is_null() { 0 } else { length * dtype.width() };
        Ok(Elements { dtype, bytes: NonNull::slice_from_raw_parts(start, size) })
    }
}

/// A task's buffers, from the arguments that it was given.
#[inline]
pub fn lend<const N: usize>(arrays: [Option<&Elements>; N]) -> phyllo_core::comm::Buffers<'_> {
    std::array::from_fn(|index| arrays.get(index).copied().flatten().map_or(Span::EMPTY, Elements::span))
}
