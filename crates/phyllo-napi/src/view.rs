//! Heap memory as an ArrayBuffer, which keeps it from being unmapped or reused.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::NonNull;

use napi::bindgen_prelude::*;
use napi::sys;
use napi_derive::napi;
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

/// Takes the memory's address and length, and the addresses of its owner and of `release`.
type Factory = FunctionRef<FnArgs<(f64, f64, f64, f64)>, Unknown<'static>>;

thread_local! {
    // Leaked, as the environment is gone by the time that thread-locals are dropped.
    static FACTORY: Cell<Option<&'static Factory>> = const { Cell::new(None) };
}

/// Node-API's own external ArrayBuffer is finalized only in a later turn of the event loop, so a loop that never awaits
/// would get none of its memory back. JavaScript can ask Bun for one that is finalized by the collection itself.
#[napi(ts_args_type = "factory: (address: number, bytes: number, owner: number, release: number) => ArrayBuffer")]
pub fn set_view_factory(factory: Factory) {
    FACTORY.set(Some(Box::leak(Box::new(factory))));
}

impl ToNapiValue for View {
    unsafe fn to_napi_value(env: sys::napi_env, view: View) -> Result<sys::napi_value> {
        let env = Env::from_raw(env);
        if view.len == 0 {
            return Ok(ArrayBuffer::copy_from(&env, [])?.raw());
        }
        let factory = FACTORY.get().ok_or_else(|| Error::from_reason("the addon has no factory of views"))?;
        let owner = Box::into_raw(Box::new(view.owner));
        // An address of user space has at most 53 bits, so a double holds it exactly.
        let [address, owner, release] =
            [view.start.as_ptr().cast_const().cast(), owner.cast_const().cast(), release as *const ()]
                .map(|pointer: *const ()| pointer.expose_provenance() as f64);
        Ok(factory.borrow_back(&env)?.call((address, view.len as f64, owner, release).into())?.raw())
    }
}

/// JavaScriptCore calls this once, on any thread, when the buffer has been detached or collected.
unsafe extern "C" fn release(_data: *mut c_void, owner: *mut c_void) {
    // SAFETY: this is the box that `to_napi_value` gave up.
    let owner = unsafe { Box::from_raw(owner.cast::<Box<dyn Send>>()) };
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(owner)));
}
