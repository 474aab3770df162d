//! How much memory the machine can still give. A memory file has no limit of its own, so without
//! this check an oversized allocation would end in the out-of-memory killer.

use std::fs::read_to_string;
use std::path::Path;

use crate::{Error, Result};

pub fn total_memory() -> usize {
    let info = rustix::system::sysinfo();
    (info.totalram + info.totalswap) as usize * info.mem_unit as usize
}

/// Bytes that can be committed now: the least that the machine and this process's control groups allow.
pub fn available_memory() -> Result<usize> {
    let meminfo = read_to_string("/proc/meminfo").map_err(|cause| Error::system("read /proc/meminfo", cause))?;
    let machine = ["MemAvailable:", "SwapFree:"].iter().filter_map(|name| field(&meminfo, name)).sum::<usize>() * 1024;
    // A kernel without control groups has no such file, and no such limit.
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    Ok(groups.lines().filter_map(|line| group_headroom(Path::new("/sys/fs/cgroup"), line)).fold(machine, usize::min))
}

fn group_headroom(mount: &Path, line: &str) -> Option<usize> {
    let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
    let (limit, usage, cache) = match controllers {
        "" => ("memory.max", "memory.current", "inactive_file"),
        "memory" => ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        _ => return None,
    };
    let headroom = |group: &Path| {
        let read = |name| read_to_string(mount.join(controllers).join(group).join(name)).ok();
        let number = |name| read(name)?.trim().parse::<usize>().ok();
        let limit = number(limit)?;
        let reclaimable = field(&read("memory.stat")?, cache)?;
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
}
