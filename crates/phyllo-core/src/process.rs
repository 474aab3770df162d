//! What the launcher and its PEs need of Linux and Bun lacks: CPU affinity, pipes, open files and signal dispositions.

use std::collections::BTreeMap;
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;

use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::{Error, Result, bail};

/// The CPUs on which the calling thread may run.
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
            let text = fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/{file}")).ok()?;
            text.split(['-', ',', '\n']).next()?.parse::<u32>().ok()
        };
        let core = (first_number("physical_package_id"), first_number("thread_siblings_list").unwrap_or(cpu));
        cores.entry(core).or_default().push(cpu);
    }
    cores.into_values().collect()
}

/// Restricts the calling thread, and the threads that it starts later, to `cpus`. Running threads are left alone.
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

/// A pipe's reading and writing ends, both close-on-exec. It holds `bytes` if Linux allows that, and else its default.
pub fn open_pipe(bytes: usize) -> Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = pipe_with(PipeFlags::CLOEXEC).map_err(|error| Error::system("make a pipe", error))?;
    let _ = fcntl_setpipe_size(&reader, bytes);
    Ok((reader, writer))
}

/// A close-on-exec descriptor of the root folder. Reading or writing it fails.
pub fn open_root() -> Result<OwnedFd> {
    fs::File::open("/").map(OwnedFd::from).map_err(|error| Error::system("open the root folder", error))
}

/// This process's descriptors that name a file, folder, pipe, socket or device. An event loop's epoll, event and timer
/// descriptors have no file type, and are left out.
pub fn open_files() -> Result<Vec<u32>> {
    let folder = fs::read_dir("/proc/self/fd").map_err(|error| Error::system("list the open files", error))?;
    // Collecting closes the listing's own descriptor, which then fails the test below.
    let mut descriptors: Vec<u32> = folder.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
    let has_type = |file: fs::Metadata| file.mode() & libc::S_IFMT != 0;
    descriptors.retain(|fd| fs::metadata(format!("/proc/self/fd/{fd}")).is_ok_and(has_type));
    Ok(descriptors)
}

/// The signals that a process ignores, and those that it handles, with signal N at bit N - 1. `None` means this
/// process. One that has exited does neither.
pub fn signal_masks(pid: Option<u32>) -> (u32, u32) {
    let path = pid.map_or_else(|| "/proc/self/status".into(), |pid| format!("/proc/{pid}/status"));
    // The process's name need not be UTF-8.
    let status = String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    let mask = |field: &str| {
        let digits = status.lines().find_map(|line| line.strip_prefix(field));
        digits.and_then(|digits| u64::from_str_radix(digits.trim(), 16).ok()).unwrap_or(0) as u32
    };
    (mask("SigIgn:"), mask("SigCgt:"))
}
