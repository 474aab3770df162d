//! Throws the core's errors, and its panics, as `DistributedError`s.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use napi::bindgen_prelude::*;
use napi_derive::napi;
use phyllo_core::Kind;

type Factory = FunctionRef<FnArgs<(String, String, Vec<u32>)>, Unknown<'static>>;

thread_local! {
    // Leaked, as the environment is gone by the time that thread-locals are dropped.
    static FACTORY: RefCell<Option<&'static (Env, Factory)>> = const { RefCell::new(None) };
}

#[napi(ts_args_type = "factory: (kind: string, message: string, pes: number[]) => Error")]
pub fn set_error_factory(env: Env, factory: Factory) {
    FACTORY.set(Some(Box::leak(Box::new((env, factory)))));
}

/// Every exported function runs its body in this.
#[inline]
pub fn guard<T>(body: impl FnOnce() -> phyllo_core::Result<T>) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(result) => result.map_err(to_js),
        Err(panic) => {
            let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            let message = format!("internal error in Phyllo's native code: {}", cause.unwrap_or("a panic"));
            Err(to_js(phyllo_core::Error::new(Kind::Runtime, message)))
        }
    }
}

#[cold]
fn to_js(error: phyllo_core::Error) -> Error {
    let Some((env, factory)) = FACTORY.with_borrow(|factory| *factory) else {
        return Error::from_reason(&error.message);
    };
    let arguments = (error.kind.name().to_owned(), error.message.clone(), error.pes.clone());
    match factory.borrow_back(env).and_then(|create| create.call(arguments.into())) {
        Ok(thrown) => thrown.into(),
        Err(failure) => failure,
    }
}
