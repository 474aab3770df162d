//! The CPUs of the JavaScript thread, for `--bind`.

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
