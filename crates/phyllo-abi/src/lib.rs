//! Declares a C library's constants and structs by hand, so that building needs no headers.
//!
//! Each declaration also yields claims, which are C expressions that must hold of it. A test has a C compiler check
//! those against the installed headers.

mod compiler;

pub use compiler::{field_claim, refutations};

/// Declares constants under their C names, and for tests a function `$claims`.
#[macro_export]
macro_rules! constants {
    ($claims:ident; $($name:ident: $type:ty = $value:expr;)+) => {
        $(pub const $name: $type = $value;)+

        #[cfg(test)]
        pub fn $claims() -> Vec<String> {
            vec![$(format!("{} == {}ULL", stringify!($name), $name)),+]
        }
    };
}

/// Declares structs under their C tags, and for tests a function `$claims`. A struct may stop short of C's.
#[macro_export]
macro_rules! structs {
    ($claims:ident; $($name:ident { $($field:ident: $type:ty),+ $(,)? })+) => {
        $(#[repr(C)] pub struct $name { $(pub $field: $type),+ })+

        #[cfg(test)]
        pub fn $claims() -> Vec<String> {
            vec![$($($crate::field_claim(
                stringify!($name), stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>(),
            )),+),+]
        }
    };
}

/// The claims that these structs are as long as C's, which matters for those that Rust allocates.
#[macro_export]
macro_rules! size_claims {
    ($($name:ident),+) => {
        vec![$(format!("sizeof(struct {}) == {}", stringify!($name), size_of::<$name>())),+]
    };
}
