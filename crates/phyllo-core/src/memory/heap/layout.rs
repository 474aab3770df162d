//! How long a heap is, and where its parts lie.
//!
//! Unused parts cost no memory, so a heap is normally far longer than it will need. But its whole length counts against
//! the limit on file size, and against the limit on address space of each process that maps it. Under those it shrinks.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use phyllo_kernels::error::format_bytes;
use rustix::process::Resource;

use super::machine::{self, address_space_advice, soft_limit};
use super::mapping::HUGE_PAGE;
use crate::{Result, bail};

const MOST_SCRATCH: usize = 16 << 30;
const LEAST_SCRATCH: usize = 32 << 20;
/// Address space that the heaps of one host may take together.
const HOST_ADDRESS_SPACE: usize = 64 << 40;

#[derive(Clone, Copy, Debug)]
pub struct HeapSettings {
    /// Bytes committed at the start and never returned.
    pub size: usize,
    /// Whether the heap stays at that size.
    pub fixed: bool,
}

/// A PE's limits. It tells them to its local peers, so that all give each heap the same length.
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

/// What the PEs of one host have agreed on for all their heaps.
#[derive(Clone, Copy, Debug)]
pub struct Sharing {
    /// The bytes at the start of each heap that are not the allocator's.
    reserved: usize,
    /// The address space for each heap.
    share: usize,
}

#[derive(Clone, Debug)]
pub struct Layout {
    pub len: usize,
    pub scratch: Range<usize>,
    pub data: Range<usize>,
    /// If a process limit has shortened the heap: which one, and how to raise it.
    pub limit: Option<String>,
}

fn whole_huge_pages(bytes: usize) -> usize {
    bytes / HUGE_PAGE * HUGE_PAGE
}

/// The shortest heap that holds `size` bytes of data after `reserved` ones.
fn least_len(reserved: usize, size: usize) -> usize {
    reserved.next_multiple_of(HUGE_PAGE) + LEAST_SCRATCH + size.next_multiple_of(HUGE_PAGE)
}

fn capacity(settings: HeapSettings) -> usize {
    if settings.fixed { settings.size } else { settings.size.max(2 * machine::total_memory()) }
}

/// A heap's length under no limit.
fn full_len(reserved: usize, settings: HeapSettings) -> usize {
    reserved.next_multiple_of(HUGE_PAGE) + MOST_SCRATCH + capacity(settings).next_multiple_of(HUGE_PAGE)
}

fn file_size_advice(limit: usize) -> String {
    let limit = format_bytes(limit as u64);
    format!("A heap is a memory file, and the limit on file size is {limit}. Raise it with `ulimit -f`.")
}

impl Bounds {
    /// The bounds of this process, for a heap that reserves at most `reserved` bytes.
    pub(super) fn new(settings: HeapSettings, reserved: usize) -> Result<Bounds> {
        let file = full_len(reserved, settings).min(soft_limit(Resource::Fsize).map_or(usize::MAX, whole_huge_pages));
        let address_space = match soft_limit(Resource::As) {
            // The other half is left for the program.
            Some(limit) => limit.saturating_sub(machine::address_space_in_use()?) / 2,
            None => usize::MAX,
        };
        Ok(Bounds { file, size: settings.size, address_space: address_space.min(HOST_ADDRESS_SPACE) })
    }
}

impl Sharing {
    pub(super) fn new(members: &[Bounds], mapped: bool, reserved: usize) -> Sharing {
        let least = members.iter().map(|member| member.address_space).min().unwrap_or(0);
        Sharing { reserved, share: whole_huge_pages(if mapped { least / members.len() } else { least }) }
    }

    /// How much of a member's file is used. A size that was asked for is tried even if it is more than a share.
    pub fn len_of(self, member: Bounds) -> usize {
        self.share.max(least_len(self.reserved, member.size)).min(member.file)
    }
}

impl Layout {
    pub(super) fn new(pe: u32, settings: HeapSettings, own: Bounds, sharing: Sharing) -> Result<Layout> {
        let (len, least) = (sharing.len_of(own), least_len(sharing.reserved, settings.size));
        let limit = (len < full_len(sharing.reserved, settings)).then(|| match soft_limit(Resource::Fsize) {
            Some(limit) if len == whole_huge_pages(limit) => file_size_advice(limit),
            _ => address_space_advice(),
        });
        if len < least {
            let (least, advice) = (format_bytes(least as u64), limit.unwrap_or_default());
            bail!(Runtime, "PE {pe} needs {least} for its heap and command queues. {advice}");
        }
        let start = sharing.reserved.next_multiple_of(HUGE_PAGE);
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
            let (settings, reserved) = (HeapSettings { size: pages << 12, fixed }, members * 1_200_000);
            let file = whole_huge_pages(1 << file).min(full_len(reserved, settings));
            let own = Bounds { file, size: settings.size, address_space: 1 << address_space };
            let least = least_len(reserved, settings.size);
            match Layout::new(0, settings, own, Sharing::new(&vec![own; members], true, reserved)) {
                Err(_) => prop_assert!(file < least),
                Ok(Layout { len, scratch, data, .. }) => {
                    prop_assert!(len <= file && (len == least || members * len <= own.address_space));
                    prop_assert!(scratch.start >= reserved && scratch.len() >= LEAST_SCRATCH);
                    prop_assert!(scratch.end <= data.start && data.end <= len);
                    prop_assert!(data.len() >= settings.size && (!fixed || data.len() == settings.size));
                }
            }
        }
    }
}
