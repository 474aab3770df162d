//! CPU affinity, pipes, open files and signal dispositions, for the launcher and its PEs.

use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd};

use napi::Result;
use napi_derive::napi;
use phyllo_core::process;

use crate::error::guard;

#[napi]
pub fn allowed_cpus() -> Result<Vec<u32>> {
    guard(process::allowed_cpus)
}

#[napi]
pub fn cores_of(cpus: Vec<u32>) -> Result<Vec<Vec<u32>>> {
    guard(|| Ok(process::cores_of(&cpus)))
}

#[napi]
pub fn bind_thread(cpus: Vec<u32>) -> Result<()> {
    guard(|| process::bind_thread(&cpus))
}

/// It stays open until the process exits. Opening it with node:fs would add milliseconds to the start of a job.
#[napi]
pub fn open_root() -> Result<i32> {
    guard(|| process::open_root().map(IntoRawFd::into_raw_fd))
}

/// This process's descriptors, without those of its event loop.
#[napi]
pub fn open_files() -> Result<Vec<u32>> {
    guard(process::open_files)
}

/// Signal N is bit N - 1 of each mask.
#[napi(object)]
pub struct SignalMasks {
    pub ignored: u32,
    pub handled: u32,
}

/// Without `pid`, this process's.
#[napi]
pub fn signal_masks(pid: Option<u32>) -> Result<SignalMasks> {
    let (ignored, handled) = guard(|| Ok(process::signal_masks(pid)))?;
    Ok(SignalMasks { ignored, handled })
}

/// A pipe that owns its two descriptors.
#[napi]
pub struct Pipe {
    reader: Option<OwnedFd>,
    writer: Option<OwnedFd>,
}

#[napi]
impl Pipe {
    #[napi(constructor)]
    pub fn new(bytes: u32) -> Result<Self> {
        let (reader, writer) = guard(|| process::open_pipe(bytes as usize))?;
        Ok(Pipe { reader: Some(reader), writer: Some(writer) })
    }

    /// The reading and the writing descriptor. One that is closed is -1.
    #[napi]
    pub fn descriptors(&self) -> Vec<i32> {
        [&self.reader, &self.writer].map(|end| end.as_ref().map_or(-1, AsRawFd::as_raw_fd)).to_vec()
    }

    #[napi]
    pub fn close_reader(&mut self) {
        self.reader = None;
    }

    #[napi]
    pub fn close_writer(&mut self) {
        self.writer = None;
    }
}
