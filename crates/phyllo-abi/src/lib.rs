//! Declares a C library's constants and structs by hand, so that building needs no headers.
//!
//! Each declaration also yields claims, which are C expressions that must hold of it. A test has a C compiler check
//! those against the installed headers.

use std::io::Write;
use std::process::{Command, Stdio};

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

pub fn field_claim(name: &str, field: &str, offset: usize, size: usize) -> String {
    let field = field.trim_start_matches("r#");
    format!("offsetof(struct {name}, {field}) == {offset} && sizeof(((struct {name} *)0)->{field}) == {size}")
}

/// What the C compiler says against the claims, given these headers of a pkg-config package. Empty if all hold.
pub fn refutations(package: &str, headers: &[&str], claims: &[String]) -> String {
    let flags = Command::new("pkg-config").args(["--cflags", package]).output().expect("this test needs pkg-config");
    assert!(flags.status.success(), "this test needs the headers of {package}");
    let includes = ["stddef.h"].iter().chain(headers).map(|name| format!("#include <{name}>\n"));
    let assertions = claims.iter().map(|claim| format!("_Static_assert({claim}, {claim:?});\n"));
    let mut compiler = Command::new("cc")
        .args(String::from_utf8_lossy(&flags.stdout).split_whitespace())
        .args(["-fsyntax-only", "-w", "-x", "c", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("this test needs a C compiler");
    compiler.stdin.take().unwrap().write_all(String::from_iter(includes.chain(assertions)).as_bytes()).unwrap();
    String::from_utf8(compiler.wait_with_output().unwrap().stderr).unwrap()
}
