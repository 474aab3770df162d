//! libfabric's ABI as of 1.17, under its own names. Later versions only add to the ends of these structs.
//! Each declaration also yields what C must say of it, and a test has a compiler check that against the headers.

#![allow(non_camel_case_types, dead_code, reason = "these mirror C, and unused fields hold the others in place")]

/// Declares constants, and their claims for the layout test.
macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)+) => {
        $(pub const $name: $type = $value;)+

        #[cfg(test)]
        pub fn constant_claims() -> Vec<String> {
            vec![$(format!("{} == {}ULL", stringify!($name), $name)),+]
        }
    };
}

/// Declares structs that may stop short of C's, and their claims for the layout test.
macro_rules! structs {
    ($claims:ident; $($name:ident { $($field:ident: $type:ty),+ $(,)? })+) => {
        $(#[repr(C)] pub struct $name { $(pub $field: $type),+ })+

        #[cfg(test)]
        pub fn $claims() -> Vec<String> {
            vec![$($(super::headers::field_claim(
                stringify!($name), stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>(),
            )),+),+]
        }
    };
}

mod attributes;
mod constants;
#[cfg(test)]
mod headers;
mod tables;

pub use attributes::*;
pub use constants::*;
pub use tables::*;
