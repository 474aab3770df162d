//! How much memory and address space the machine can still give. A memory file has no limit of its own, so without
//! these checks an oversized allocation would end in the out-of-memory killer.

use std::fs::read_to_string;
use std::path::Path;

use phyllo_kernels::error::format_bytes;
use rustix::process::{Resource, getrlimit};

use crate::{Error, Result};

pub fn total_memory() -> usize {
    let info = rustix::system::sysinfo();
    (info.totalram + info.totalswap) as usize * info.mem_unit as usize
}

/// Memory that can be committed now.
#[derive(Clone, Copy, Debug)]
pub struct Available {
    pub bytes: usize,
    /// For messages: "the machine" or "the control group", whichever allows less.
    pub source: &'static str,
}

/// The least that the machine and this process's control groups allow.
pub fn available_memory() -> Result<Available> {
    let meminfo = read_proc("/proc/meminfo")?;
    let machine = ["MemAvailable:", "SwapFree:"].iter().filter_map(|name| field(&meminfo, name)).sum::<usize>() * 1024;
    // A kernel without control groups has no such file, and no such limit.
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    Ok(match groups.lines().filter_map(|line| group_headroom(Path::new("/sys/fs/cgroup"), line)).min() {
        Some(bytes) if bytes < machine => Available { bytes, source: "the control group" },
        _ => Available { bytes: machine, source: "the machine" },
    })
}

/// The bytes that count against this process's limit on address space.
pub fn address_space_in_use() -> Result<usize> {
    Ok(field(&read_proc("/proc/self/status")?, "VmSize:").unwrap_or(0) * 1024)
}

pub fn soft_limit(resource: Resource) -> Option<usize> {
    getrlimit(resource).current.map(|bytes| bytes as usize)
}

pub fn address_space_advice() -> String {
    let limit = match soft_limit(Resource::As) {
        Some(limit) => format!("the limit on address space is {}", format_bytes(limit as u64)),
        None => "one of them is short of address space".into(),
    };
    format!("The PEs of a host map each other's heaps, and {limit}. Raise it with `ulimit -v`.")
}

fn read_proc(path: &str) -> Result<String> {
    read_to_string(path).map_err(|cause| Error::system(&format!("read {path}"), cause))
}

/// What the control group on one `line` of /proc/self/cgroup, and its ancestors, still allow. Their usage includes the
/// page cache and reclaimable slabs, which count as free because the kernel would reclaim them.
fn group_headroom(mount: &Path, line: &str) -> Option<usize> {
    let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
    let (limit, usage, caches): (_, _, &[&str]) = if controllers.is_empty() {
        ("memory.max", "memory.current", &["inactive_file", "active_file", "slab_reclaimable"])
    } else if controllers.split(',').any(|controller| controller == "memory") {
        ("memory.limit_in_bytes", "memory.usage_in_bytes", &["total_inactive_file", "total_active_file"])
    } else {
        return None;
    };
    let headroom = |group: &Path| {
        let read = |name| read_to_string(mount.join(controllers).join(group).join(name)).ok();
        let number = |name| read(name)?.trim().parse::<usize>().ok();
        let (limit, statistics) = (number(limit)?, read("memory.stat")?);
        let reclaimable = caches.iter().filter_map(|cache| field(&statistics, cache)).sum();
        Some(limit.saturating_sub(number(usage)?.saturating_sub(reclaimable)))
    };
    Path::new(path).ancestors().filter_map(headroom).min()
}

fn field(text: &str, name: &str) -> Option<usize> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()? == name).then(|| words.next()?.parse().ok())?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_ancestor_sets_the_headroom() {
        let mount = std::env::temp_dir().join(format!("phyllo-groups-{}", std::process::id()));
        for (group, limit, usage) in [("job", "1000", "700"), ("job/step", "max", "50")] {
            let folder = mount.join(group);
            std::fs::create_dir_all(&folder).unwrap();
            for (name, text) in [("memory.max", limit), ("memory.current", usage), ("memory.stat", "inactive_file 100")]
            {
                std::fs::write(folder.join(name), text).unwrap();
            }
        }
        let headrooms = ["0::/job/step", "0::/", "3:cpu:/job"].map(|line| group_headroom(&mount, line));
        std::fs::remove_dir_all(&mount).unwrap();
        assert_eq!(headrooms, [Some(400), None, None]);
    }

    #[test]
    fn both_versions_count_all_of_the_page_cache_as_available() {
        let mount = std::env::temp_dir().join(format!("phyllo-caches-{}", std::process::id()));
        std::fs::create_dir_all(mount.join("memory")).unwrap();
        for (name, text) in [
            ("memory.max", "1000"),
            ("memory.current", "990"),
            ("memory.stat", "anon 80\nshmem 200\ninactive_file 100\nactive_file 600\nslab_reclaimable 10"),
            ("memory/memory.limit_in_bytes", "1000"),
            ("memory/memory.usage_in_bytes", "990"),
            ("memory/memory.stat", "active_file 5\ntotal_inactive_file 100\ntotal_active_file 600"),
        ] {
            std::fs::write(mount.join(name), text).unwrap();
        }
        let headrooms = ["0::/", "4:memory:/"].map(|line| group_headroom(&mount, line));
        std::fs::remove_dir_all(&mount).unwrap();
        assert_eq!(headrooms, [Some(720), Some(710)]);
    }
}
