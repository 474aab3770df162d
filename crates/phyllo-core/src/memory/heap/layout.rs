//! How long a heap is, and where its parts lie.
//!
//! Unused parts cost no memory, so a heap is normally far longer than it will need. But its whole length counts against
//! the limit on file size, and against the limit on address space of each process that maps it. Under those it shrinks.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rustix::process::{Resource, getrlimit};

use super::mapping::HUGE_PAGE;
use super::{HeapSettings, machine};
use crate::transport::shm::rings_end;
use crate::{Result, bail};
use phyllo_kernels::error::format_bytes;

const MOST_SCRATCH: usize = 16 << 30;
const LEAST_SCRATCH: usize = 32 << 20;
/// Address space that the heaps of one host may take together.
const HOST_ADDRESS_SPACE: usize = 64 << 40;

/// What a PE tells the others of its host, so that all give each heap the same length.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Bounds {
    /// The length of its memory file.
    pub file: usize,
    /// The data that its settings ask for.
    size: usize,
    /// The address space that it can spare for all the heaps that it maps.
    address_space: usize,
}

/// The PEs of one host.
#[derive(Clone, Copy, Debug)]
pub struct Sharing {
    members: usize,
    /// The address space for each heap.
    share: usize,
}

#[derive(Clone, Debug)]
pub struct Layout {
    pub len: usize,
    pub scratch: Range<usize>,
    pub data: Range<usize>,
    /// What has made it shorter than it would be, and what to do about that.
    pub limit: Option<String>,
}

fn soft_limit(resource: Resource) -> Option<usize> {
    getrlimit(resource).current.map(|bytes| bytes as usize)
}

fn whole_huge_pages(bytes: usize) -> usize {
    bytes / HUGE_PAGE * HUGE_PAGE
}

fn scratch_start(members: usize) -> usize {
    rings_end(members).next_multiple_of(HUGE_PAGE)
}

fn least_len(members: usize, size: usize) -> usize {
    scratch_start(members) + LEAST_SCRATCH + size.next_multiple_of(HUGE_PAGE)
}

fn capacity(settings: HeapSettings) -> usize {
    if settings.fixed { settings.size } else { settings.size.max(2 * machine::total_memory()) }
}

fn full_len(members: usize, settings: HeapSettings) -> usize {
    scratch_start(members) + MOST_SCRATCH + capacity(settings).next_multiple_of(HUGE_PAGE)
}

fn file_size_advice(limit: usize) -> String {
    let limit = format_bytes(limit as u64);
    format!("A heap is a memory file, and the limit on file size is {limit}. Raise it with `ulimit -f`.")
}

pub fn address_space_advice() -> String {
    let limit = match soft_limit(Resource::As) {
        Some(limit) => format!("the limit on address space is {}", format_bytes(limit as u64)),
        None => "one of them is short of address space".into(),
    };
    format!("The PEs of a host map each other's heaps, and {limit}. Raise it with `ulimit -v`.")
}

impl Bounds {
    /// This process's, on a host of at most `members` PEs.
    pub fn new(settings: HeapSettings, members: usize) -> Result<Bounds> {
        let file = full_len(members, settings).min(soft_limit(Resource::Fsize).map_or(usize::MAX, whole_huge_pages));
        let address_space = match soft_limit(Resource::As) {
            // The other half is left for the program.
            Some(limit) => limit.saturating_sub(machine::address_space_in_use()?) / 2,
            None => usize::MAX,
        };
        Ok(Bounds { file, size: settings.size, address_space: address_space.min(HOST_ADDRESS_SPACE) })
    }
}

impl Sharing {
    /// Without `mapped`, each of the members maps only its own heap.
    pub fn new(members: &[Bounds], mapped: bool) -> Sharing {
        let least = members.iter().map(|member| member.address_space).min().unwrap_or(0);
        Sharing { members: members.len(), share: whole_huge_pages(if mapped { least / members.len() } else { least }) }
    }

    /// How much of a member's file is used. A size that was asked for is tried even if it is more than a share.
    pub fn len_of(self, member: Bounds) -> usize {
        self.share.max(least_len(self.members, member.size)).min(member.file)
    }
}

impl Layout {
    pub fn new(pe: u32, settings: HeapSettings, own: Bounds, sharing: Sharing) -> Result<Layout> {
        let (len, least) = (sharing.len_of(own), least_len(sharing.members, settings.size));
        let limit = (len < full_len(sharing.members, settings)).then(|| match soft_limit(Resource::Fsize) {
            Some(limit) if len == whole_huge_pages(limit) => file_size_advice(limit),
            _ => address_space_advice(),
        });
        if len < least {
            let (least, advice) = (format_bytes(least as u64), limit.unwrap_or_default());
            bail!(Runtime, "PE {pe} needs {least} for its heap and command queues. {advice}");
        }
        let start = scratch_start(sharing.members);
        let scratch = whole_huge_pages((len - start) / 8).clamp(LEAST_SCRATCH, MOST_SCRATCH);
        let data = (len - start - scratch).clamp(settings.size, capacity(settings));
        let data_start = whole_huge_pages(len - data);
        Ok(Layout { len, scratch: start..data_start, data: data_start..data_start + data, limit })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_layout_fits_its_bounds_or_is_refused(
            (members, pages, fixed) in (1..70usize, prop_oneof![Just(0), 0..1usize << 20], any::<bool>()),
            (file, address_space) in (20..42u32, 20..42u32),
        ) {
            let settings = HeapSettings { size: pages << 12, fixed };
            let file = whole_huge_pages(1 << file).min(full_len(members, settings));
            let own = Bounds { file, size: settings.size, address_space: 1 << address_space };
            let least = least_len(members, settings.size);
            match Layout::new(0, settings, own, Sharing::new(&vec![own; members], true)) {
                Err(_) => prop_assert!(file < least),
                Ok(Layout { len, scratch, data, .. }) => {
                    prop_assert!(len <= file && (len == least || members * len <= own.address_space));
                    prop_assert!(scratch.start >= rings_end(members) && scratch.len() >= LEAST_SCRATCH);
                    prop_assert!(scratch.end <= data.start && data.end <= len);
                    prop_assert!(data.len() >= settings.size && (!fixed || data.len() == settings.size));
                }
            }
        }
    }
}
