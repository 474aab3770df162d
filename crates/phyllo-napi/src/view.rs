//! Heap memory as an ArrayBuffer, which keeps it from being unmapped or reused.

use std::ffi::c_void;
use std::ptr::{NonNull, null_mut};

use napi::bindgen_prelude::*;
use napi::{check_status, sys};
use phyllo_core::bail;
use phyllo_kernels::span::Span;

/// Declare it as `#[napi(ts_return_type = "ArrayBuffer")]`.
pub struct View {
    start: NonNull<u8>,
    len: usize,
    owner: Box<dyn Send>,
}

impl View {
    /// `select` can return only memory that lives as long as `owner`, which the collector's thread may drop.
    pub fn new<O: Send + 'static>(
        owner: O,
        select: impl for<'a> FnOnce(&'a O) -> phyllo_core::Result<Span<'a>>,
    ) -> phyllo_core::Result<View> {
        let owner = Box::new(owner);
        let span = select(&owner)?;
        if span.len() > 1 << 32 {
            bail!(Tensor, "a typed array holds at most 4 GiB, not {} bytes", span.len());
        }
        Ok(View { start: span.start(), len: span.len(), owner })
    }
}

impl ToNapiValue for View {
    unsafe fn to_napi_value(env: sys::napi_env, view: View) -> Result<sys::napi_value> {
        let (data, owner, mut buffer) = (view.start.as_ptr().cast(), Box::into_raw(Box::new(view.owner)), null_mut());
        // SAFETY: the environment is live, and the owner keeps the memory until `release` drops it.
        let status = unsafe {
            sys::napi_create_external_arraybuffer(env, data, view.len, Some(release), owner.cast(), &mut buffer)
        };
        check_status!(status, "could not make an ArrayBuffer").map(|()| buffer)
    }
}

unsafe extern "C" fn release(_env: sys::napi_env, _data: *mut c_void, owner: *mut c_void) {
    // SAFETY: this is the box that `to_napi_value` gave up, and a finalizer runs once.
    let owner = unsafe { Box::from_raw(owner.cast::<Box<dyn Send>>()) };
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(owner)));
}

/// Declares Node-API's newest level, at which a finalizer runs within the garbage collection that finds its object. At
/// the others it waits for a turn of the event loop, so a loop that never awaits would get none of its memory back.
/// In return, no finalizer of this addon may call into JavaScript.
#[unsafe(no_mangle)]
pub extern "C" fn node_api_module_get_api_version_v1() -> i32 {
    i32::MAX
}
