//! Adds environment variables while other threads run, as libfabric can be configured in no other way.
//!
//! `setenv` may free the array that another thread's `getenv` is reading. So this copies the array, adds to the copy,
//! and publishes it with one atomic store. No array is ever changed or freed, so a reader sees the old or the new one.

use std::ffi::{CString, c_char};
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

unsafe extern "C" {
    /// The C library's null-terminated array of "NAME=value" strings.
    safe static environ: AtomicPtr<*mut c_char>;
}

/// Sets each variable that is not set yet.
pub fn set_defaults(variables: &[(&str, String)]) {
    let missing = variables.iter().filter(|(name, _)| std::env::var_os(name).is_none());
    let entries = missing.map(|(name, value)| CString::new(format!("{name}={value}")).expect("a default has no NUL"));
    let added: Vec<*mut c_char> = entries.map(CString::into_raw).collect();
    let extend = |old: *mut *mut c_char| {
        // SAFETY: a non-null `environ` ends with a null entry, and is read here just as `getenv` would read it.
        let entry =
            |index: usize| (!old.is_null()).then(|| unsafe { *old.add(index) }).filter(|entry| !entry.is_null());
        Some(
            Vec::from_iter((0..).map_while(entry).chain(added.iter().copied()).chain([null_mut()])).leak().as_mut_ptr(),
        )
    };
    environ.fetch_update(Release, Acquire, extend).expect("the update always gives an array");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_yield_to_set_variables_and_leave_a_readers_array_alone() {
        set_defaults(&[("PHYLLO_TEST_FIRST", "1".into())]);
        let old = environ.load(Acquire);
        // SAFETY: a reader may go on using an array that `set_defaults` has replaced, which is what this tests.
        let entries = || Vec::from_iter((0..).map(|index| unsafe { *old.add(index) }).take_while(|at| !at.is_null()));
        let before = entries();
        for round in 0..100 {
            set_defaults(&[("PHYLLO_TEST_FIRST", "2".into()), (&format!("PHYLLO_TEST_{round}"), "3".into())]);
        }
        assert_eq!(entries(), before);
        assert_eq!(["PHYLLO_TEST_FIRST", "PHYLLO_TEST_99"].map(|name| std::env::var(name).unwrap()), ["1", "3"]);
    }
}
