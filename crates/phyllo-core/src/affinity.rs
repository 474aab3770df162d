//! Which CPUs the calling thread may run on.

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::{Error, Result, bail};

pub fn allowed_cpus() -> Result<Vec<u32>> {
    let set = sched_getaffinity(None).map_err(|error| Error::system("read this thread's CPUs", error))?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).map(|cpu| cpu as u32).collect())
}

/// Threads that it starts later inherit the same CPUs. Those already running are left alone.
pub fn bind_thread(cpus: &[u32]) -> Result<()> {
    let mut set = CpuSet::new();
    for &cpu in cpus {
        if cpu as usize >= CpuSet::MAX_CPU {
            bail!(Configuration, "cannot bind to CPU {cpu}: the limit is {}", CpuSet::MAX_CPU - 1);
        }
        set.set(cpu as usize);
    }
    sched_setaffinity(None, &set).map_err(|error| Error::system("bind this thread to its cores", error))
}
