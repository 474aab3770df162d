//! Both transports as one. A PE is reached by mapped memory if it can be.

use std::sync::Arc;

use phyllo_kernels::span::ConstSpan;

use crate::Result;
use crate::memory::host::Host;
use crate::transport::ofi::Fabric;
use crate::transport::shm::Shm;
use crate::transport::{Frame, Tag, Transport, VirtualChannel, WaitOn};

pub struct Transports {
    host: Arc<Host>,
    pub shm: Shm,
    pub fabric: Option<Fabric>,
}

impl Transports {
    pub(super) fn new(host: Arc<Host>, fabric: Option<Fabric>) -> Transports {
        Transports { shm: Shm::new(host.clone()), fabric, host }
    }

    #[inline]
    pub(super) fn try_send(&mut self, pe: u32, channel: VirtualChannel, tag: Tag, body: ConstSpan<'_>) -> Result<bool> {
        match &mut self.fabric {
            Some(fabric) if self.host.mapped(pe).is_none() => fabric.try_send(pe, channel, tag, body),
            _ => self.shm.try_send(pe, channel, tag, body),
        }
    }

    #[inline]
    pub(super) fn poll(&mut self) -> Result<bool> {
        self.fabric.as_mut().map_or(Ok(false), Fabric::poll)
    }

    /// The fabric goes first: it has only what the last `poll` brought, so it cannot starve the rings.
    #[inline]
    pub(super) fn receive(&mut self) -> Result<Option<Frame>> {
        match self.fabric.as_mut().map_or(Ok(None), Fabric::receive)? {
            None => self.shm.receive(),
            frame => Ok(frame),
        }
    }

    #[inline]
    pub(super) fn release(&mut self, frame: Frame) -> Result<()> {
        match &mut self.fabric {
            Some(fabric) if self.host.mapped(frame.source).is_none() => fabric.release(frame),
            _ => self.shm.release(frame),
        }
    }

    #[inline]
    pub(super) fn has_messages(&mut self) -> bool {
        self.shm.has_messages() || self.fabric.as_mut().is_some_and(|fabric| fabric.has_messages())
    }

    #[inline]
    pub(super) fn take_messages(&mut self, mut accept: impl FnMut(bool, u32, &[u8]) -> bool) -> Result<()> {
        self.shm.take_messages(&mut |source, body| accept(false, source, body))?;
        let Some(fabric) = &mut self.fabric else { return Ok(()) };
        fabric.take_messages(&mut |source, body| accept(true, source, body))
    }

    pub(super) fn prepare_wait(&mut self) -> Result<WaitOn> {
        match (self.shm.prepare_wait()?, &mut self.fabric) {
            (WaitOn::Doorbell, Some(fabric)) => fabric.prepare_wait(),
            (wait, _) => Ok(wait),
        }
    }
}
