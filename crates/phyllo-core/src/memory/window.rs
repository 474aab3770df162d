//! Memory that several PEs can reach: one part on each of them.

use std::cell::OnceCell;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use crate::comm::Comm;
use crate::memory::heap::{Block, BlockId};
use crate::{Result, bail};
use phyllo_kernels::span::Span;

/// libfabric's `FI_KEY_NOTAVAIL`, which no registration has.
const UNREGISTERED: u64 = u64::MAX;

/// Where one PE's part lies. The PEs exchange these when they create a window.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Part {
    /// In its PE's heap.
    pub offset: u64,
    pub len: u64,
    /// What the fabric knows it by. The key is `UNREGISTERED` if it does not.
    pub address: u64,
    pub key: u64,
    pub pe: u32,
    serial: u32,
}

impl Part {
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
    pub fn mapped<'a>(&self, comm: &'a Comm) -> Option<Span<'a>> {
        comm.host.mapped(self.pe)?.heap.span().slice(self.offset as usize, self.len as usize).ok()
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
        match &self.block {
            Some(block) => Ok(block),
            None => bail!(Runtime, "this PE holds no part of that memory"),
        }
    }

    /// This PE's part. With `rma` it is also registered with the fabric, if the job uses that.
    pub fn describe(&self, comm: &Comm, rma: bool) -> Result<Part> {
        let block = self.own_block()?;
        let registered = rma && comm.host.uses_fabric;
        let window = if registered { Some(comm.queues().fabric()?.expose(block)?) } else { None };
        Ok(Part {
            offset: block.offset() as u64,
            len: block.span().len() as u64,
            address: window.map_or(0, |window| window.base),
            key: window.map_or(UNREGISTERED, |window| window.key),
            pe: comm.host.pe,
            serial: block.serial,
        })
    }

    /// Takes every PE's `Part`, one after the other.
    pub fn connect(&self, comm: &Comm, descriptions: &[u8]) -> Result<()> {
        let parts: Vec<Part> = descriptions.chunks_exact(size_of::<Part>()).map(bytemuck::pod_read_unaligned).collect();
        for part in &parts {
            comm.host.check_pe(part.pe)?;
            let outside = part.mapped(comm).is_none() || part.offset < comm.heap.blocks_start() as u64;
            if outside && comm.host.mapped(part.pe).is_some() {
                bail!(Communication, "the description of PE {}'s memory is corrupt", part.pe);
            }
        }
        if self.parts.set(parts).is_err() {
            bail!(Runtime, "this memory is connected already");
        }
        Ok(())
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
