//! Numbers that TypeScript needs too: codes, offsets and sizes. Declare each beside the Rust that uses it, with
//! [`coded_enum!`](crate::coded_enum) or [`typescript_constants!`](crate::typescript_constants). The linker collects
//! the declarations, and `scripts/constants` writes them to `src/base/generated/` as literal constants.

#[doc(hidden)]
pub use inventory::submit;

/// One use of either macro.
pub struct Declaration {
    /// The name of the generated file, without `.ts`.
    pub file: &'static str,
    /// The Rust file and line of the declaration.
    pub source: (&'static str, u32),
    pub is_enum: bool,
    pub entries: &'static [(&'static str, f64)],
}

inventory::collect!(Declaration);

/// The declarations of every crate in the program, in no particular order.
pub fn declarations() -> impl Iterator<Item = &'static Declaration> {
    inventory::iter::<Declaration>.into_iter()
}

/// Exports constants to `src/base/generated/<file>.ts`. Each entry is `NAME = expression`, or a constant in scope.
///
/// ```
/// const SLOTS: usize = 64;
/// phyllo_kernels::typescript_constants!("example", SLOTS, SLOT_BYTES = size_of::<u64>());
/// ```
#[macro_export]
macro_rules! typescript_constants {
    ($file:literal, $($name:ident $(= $value:expr)?),+ $(,)?) => {
        $crate::typescript_constants!(@submit $file, false, $($name $crate::typescript_constants!(@value $name $($value)?)),+);
    };
    (@value $name:ident) => { $name };
    (@value $name:ident $value:expr) => { $value };
    (@submit $file:literal, $is_enum:literal, $($name:ident $value:expr),+) => {
        $crate::typescript::submit!($crate::typescript::Declaration {
            file: $file,
            source: (file!(), line!()),
            is_enum: $is_enum,
            entries: &[$((stringify!($name), $value as f64)),+],
        });
    };
}

/// Declares an enum whose codes are one byte each and count from 0, so that `ALL[code]` is the variant.
///
/// For the file `"frame-kind"` and a variant `PutAck`, TypeScript gets the code `FRAME_KIND_PUT_ACK`, and
/// `FRAME_KIND_NAMES`, which has `"putAck"` at that position.
#[macro_export]
macro_rules! coded_enum {
    ($file:literal, $(#[$meta:meta])* $vis:vis enum $name:ident { $($(#[$variant_meta:meta])* $variant:ident),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        $vis enum $name {
            $($(#[$variant_meta])* $variant),+
        }

        impl $name {
            /// Every variant, in the order of the codes.
            #[allow(dead_code)]
            $vis const ALL: [$name; [$($name::$variant),+].len()] = [$($name::$variant),+];
        }

        $crate::typescript_constants!(@submit $file, true, $($variant $name::$variant as u8),+);
    };
}
