//! Blocking work, such as a read of a file, on a thread of its own.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::Mutex;

use crate::{Error, Kind, Result};

/// Starts `work` at the first poll. If the future is dropped, the work still runs to its end, and its result is dropped.
pub async fn run<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let shared = Arc::new(Mutex::new((None, Waker::noop().clone())));
    let theirs = shared.clone();
    let body = move || {
        let panicked = |_| Err(Error::new(Kind::Runtime, "internal error in Phyllo's blocking work"));
        let result = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(panicked);
        let (outcome, waker) = &mut *theirs.lock();
        *outcome = Some(result);
        waker.wake_by_ref();
    };
    let thread = std::thread::Builder::new().name("phyllo-blocking".into());
    thread.spawn(body).map_err(|cause| Error::system("start a thread", cause))?;
    poll_fn(|context| {
        let (outcome, waker) = &mut *shared.lock();
        waker.clone_from(context.waker());
        outcome.take().map_or(Poll::Pending, Poll::Ready)
    })
    .await
}
