//! The PMIx client. Calls that wait for other PEs run off the JavaScript thread.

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
    rounds: u32,
}

#[napi]
impl Pmix {
    #[napi(constructor)]
    pub fn new() -> Result<Self> {
        guard(|| Ok(Pmix { client: Arc::new(Client::connect()?), rounds: 0 }))
    }

    #[napi(getter)]
    pub fn rank(&self) -> u32 {
        self.client.rank()
    }

    #[napi(getter)]
    pub fn size(&self) -> u32 {
        self.client.size()
    }

    #[napi(ts_return_type = "Promise<Uint8Array[]>")]
    pub fn allgather(&mut self, #[napi(ts_arg_type = "Uint8Array")] card: Elements) -> AsyncTask<Meeting> {
        self.rounds += 1;
        AsyncTask::new(Meeting { client: self.client.clone(), card: Some((self.rounds, card.bytes().to_vec())) })
    }

    #[napi(ts_return_type = "Promise<unknown>")]
    pub fn barrier(&self) -> AsyncTask<Meeting> {
        AsyncTask::new(Meeting { client: self.client.clone(), card: None })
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

/// An allgather of this round's card, or without one a barrier.
pub struct Meeting {
    client: Arc<Client>,
    card: Option<(u32, Vec<u8>)>,
}

impl Task for Meeting {
    // Errors and panics wait for `resolve`, since only the JavaScript thread can make a DistributedError.
    type Output = std::thread::Result<phyllo_core::Result<Vec<Vec<u8>>>>;
    type JsValue = Vec<Uint8Array>;

    fn compute(&mut self) -> Result<Self::Output> {
        Ok(catch_unwind(AssertUnwindSafe(|| match &self.card {
            Some((round, card)) => self.client.allgather(*round, card),
            None => self.client.fence(false).map(|()| Vec::new()),
        })))
    }

    fn resolve(&mut self, _: Env, output: Self::Output) -> Result<Self::JsValue> {
        let cards = guard(|| output.unwrap_or_else(|panic| resume_unwind(panic)))?;
        Ok(cards.into_iter().map(Uint8Array::new).collect())
    }
}
