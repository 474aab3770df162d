//! A window: one allocation on each of some PEs, which all of them can reach.

use std::cell::OnceCell;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use phyllo_kernels::span::Span;

use super::heap::{Block, BlockId, Heap};
use super::host::Host;
use crate::{Error, Kind, Result, bail};

/// The key of a part that is not registered for RMA. No registration has it.
const UNREGISTERED: u64 = u64::MAX;

/// Where one PE's part lies. The PEs exchange these when they create a window.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Part {
    /// In its PE's heap.
    pub offset: u64,
    pub len: u64,
    /// The address and key for RMA, if the part `is_registered`.
    pub address: u64,
    pub key: u64,
    pub pe: u32,
    serial: u32,
}

impl Part {
    /// Describes a block of PE `pe`, as not registered.
    pub fn new(pe: u32, block: &Block) -> Part {
        let (offset, len) = (block.offset() as u64, block.span().len() as u64);
        Part { offset, len, address: 0, key: UNREGISTERED, pe, serial: block.serial }
    }

    pub fn registered(self, address: u64, key: u64) -> Part {
        Part { address, key, ..self }
    }

    #[inline]
    pub fn block(&self) -> BlockId {
        BlockId { offset: self.offset, serial: self.serial.into() }
    }

    #[inline]
    pub fn is_registered(&self) -> bool {
        self.key != UNREGISTERED
    }

    /// The part's memory, if its PE is reached by mapped memory.
    #[inline]
    pub fn mapped<'a>(&self, host: &'a Host) -> Option<Span<'a>> {
        host.mapped(self.pe)?.heap.span().slice(self.offset as usize, self.len as usize).ok()
    }
}

pub struct Window {
    /// None where this PE only holds a handle to another's memory.
    pub block: Option<Arc<Block>>,
    parts: OnceCell<Vec<Part>>,
}

impl Window {
    pub fn new(block: Option<Arc<Block>>) -> Window {
        Window { block, parts: OnceCell::new() }
    }

    pub fn own_block(&self) -> Result<&Arc<Block>> {
        self.block.as_ref().ok_or_else(|| Error::new(Kind::Runtime, "this PE holds no part of that memory"))
    }

    /// Takes every PE's `Part`, one after the other, and refuses one that lies outside a mapped peer's blocks.
    pub fn connect(&self, host: &Host, heap: &Heap, descriptions: &[u8]) -> Result<()> {
        let parts: Vec<Part> = descriptions.chunks_exact(size_of::<Part>()).map(bytemuck::pod_read_unaligned).collect();
        for part in &parts {
            host.check_pe(part.pe)?;
            let outside = part.mapped(host).is_none() || part.offset < heap.blocks_start() as u64;
            if outside && host.mapped(part.pe).is_some() {
                bail!(Communication, "the description of PE {}'s memory is corrupt", part.pe);
            }
        }
        self.parts.set(parts).map_err(|_| Error::new(Kind::Runtime, "this memory is connected already"))
    }

    /// In the order of the team's PEs.
    #[inline]
    pub fn parts(&self) -> &[Part] {
        self.parts.get().map_or(&[], Vec::as_slice)
    }

    #[inline]
    pub fn part(&self, index: usize) -> Result<Part> {
        match self.parts().get(index) {
            Some(&part) => Ok(part),
            None => bail!(Topology, "there is no PE {index} in a team of {}", self.parts().len()),
        }
    }
}
