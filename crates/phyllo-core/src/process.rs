//! Which CPUs the calling thread may run on.

use std::collections::BTreeMap;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::{Error, Result, bail};

pub fn allowed_cpus() -> Result<Vec<u32>> {
    let set = sched_getaffinity(None).map_err(|error| Error::system("read this thread's CPUs", error))?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).map(|cpu| cpu as u32).collect())
}

/// `cpus`, grouped by the physical core that they are threads of, socket by socket. Where a sandbox hides the
/// topology, each counts as a core.
pub fn cores_of(cpus: &[u32]) -> Vec<Vec<u32>> {
    let mut cores = BTreeMap::<_, Vec<u32>>::new();
    for &cpu in cpus {
        let first_number = |file: &str| {
            let text = std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/{file}")).ok()?;
            text.split(['-', ',', '\n']).next()?.parse::<u32>().ok()
        };
        let core = (first_number("physical_package_id"), first_number("thread_siblings_list").unwrap_or(cpu));
        cores.entry(core).or_default().push(cpu);
    }
    cores.into_values().collect()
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
