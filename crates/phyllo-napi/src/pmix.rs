//! The PMIx client. A fence, which waits for other PEs, runs off the JavaScript thread.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use napi::bindgen_prelude::*;
use napi_derive::napi;
use phyllo_core::pmix::Client;

use crate::elements::Elements;
use crate::error::guard;

#[napi]
pub struct Pmix {
    client: Arc<Client>,
}

#[napi]
impl Pmix {
    #[napi(constructor)]
    pub fn new() -> Result<Self> {
        guard(|| Ok(Pmix { client: Arc::new(Client::connect()?) }))
    }

    #[napi(getter)]
    pub fn rank(&self) -> u32 {
        self.client.rank()
    }

    #[napi(getter)]
    pub fn size(&self) -> u32 {
        self.client.size()
    }

    /// Use each key only once, as PMIx caches what it has read.
    #[napi]
    pub fn put(&self, key: String, #[napi(ts_arg_type = "Uint8Array")] value: Elements) -> Result<()> {
        guard(|| self.client.put(&key, value.span().to_vec()))
    }

    /// Collective. With `collect`, `get` can then read all that has been put.
    #[napi(ts_return_type = "Promise<unknown>")]
    pub fn fence(&self, collect: bool) -> AsyncTask<Fence> {
        AsyncTask::new(Fence { client: self.client.clone(), collect })
    }

    #[napi]
    pub fn get(&self, rank: u32, key: String) -> Result<Uint8Array> {
        guard(|| self.client.get(rank, &key).map(Uint8Array::new))
    }

    #[napi]
    pub fn finalize(&self) -> Result<()> {
        guard(|| self.client.finalize())
    }

    #[napi]
    pub fn abort(&self, exit_code: i32, reason: String) -> Result<()> {
        guard(|| self.client.abort(exit_code, &reason))
    }
}

pub struct Fence {
    client: Arc<Client>,
    collect: bool,
}

impl Task for Fence {
    // Errors and panics wait for `resolve`, since only the JavaScript thread can make a DistributedError.
    type Output = std::thread::Result<phyllo_core::Result<()>>;
    type JsValue = ();

    fn compute(&mut self) -> Result<Self::Output> {
        Ok(catch_unwind(AssertUnwindSafe(|| self.client.fence(self.collect))))
    }

    fn resolve(&mut self, _: Env, output: Self::Output) -> Result<()> {
        guard(|| output.unwrap_or_else(|panic| resume_unwind(panic)))
    }
}
