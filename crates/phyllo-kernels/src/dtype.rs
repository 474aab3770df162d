//! Element types.

use crate::{Result, bail, coded_enum};

coded_enum!(
    "dtype",
    pub enum DType {
        I8,
        U8,
        I16,
        U16,
        I32,
        U32,
        I64,
        U64,
        F32,
        F64,
    }
);

/// Evaluates `$body` with `$T` as the Rust type of `$dtype`.
#[macro_export]
macro_rules! with_dtype {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_dtype!(@each $dtype, $T, $body,
            I8 i8, U8 u8, I16 i16, U16 u16, I32 i32, U32 u32, I64 i64, U64 u64, F32 f32, F64 f64)
    };
    (@each $dtype:expr, $T:ident, $body:expr, $($variant:ident $type:ty),+) => {
        match $dtype {
            $($crate::DType::$variant => {
                type $T = $type;
                $body
            })+
        }
    };
}

/// Evaluates `$body` with `$T` as the unsigned integer of `$width` bytes, for code that only moves bits.
#[macro_export]
macro_rules! with_width {
    ($width:expr, $T:ident => $body:expr) => {
        $crate::with_width!(@each $width, $T, $body, 1 => u8, 2 => u16, 4 => u32, _ => u64)
    };
    (@each $width:expr, $T:ident, $body:expr, $($bytes:pat => $type:ty),+) => {
        match $width {
            $($bytes => {
                type $T = $type;
                $body
            })+
        }
    };
}

impl DType {
    pub fn from_code(code: u32) -> Result<DType> {
        match DType::ALL.get(code as usize) {
            Some(&dtype) => Ok(dtype),
            None => bail!(Tensor, "{code} is not the code of an element type"),
        }
    }

    /// The bytes of one element.
    pub fn width(self) -> usize {
        with_dtype!(self, T => size_of::<T>())
    }

    pub fn name(self) -> &'static str {
        with_dtype!(self, T => std::any::type_name::<T>())
    }

    pub fn is_float(self) -> bool {
        matches!(self, DType::F32 | DType::F64)
    }
}
