//! Both transports as one. A PE is reached by mapped memory if it can be.

use std::sync::Arc;

use crate::Result;
use crate::memory::host::Host;
use crate::transport::ofi::Fabric;
use crate::transport::shm::Shm;
use crate::transport::{Deliver, Rest, Tag, Transport, VirtualChannel};

pub struct Transports {
    pub(super) host: Arc<Host>,
    pub shm: Shm,
    pub fabric: Option<Fabric>,
}

impl Transports {
    pub(super) fn new(host: Arc<Host>, fabric: Option<Fabric>) -> Transports {
        Transports { shm: Shm::new(host.clone()), fabric, host }
    }

    #[inline]
    pub(super) fn try_send(&mut self, pe: u32, channel: VirtualChannel, tag: Tag, body: &[u8]) -> Result<bool> {
        match &mut self.fabric {
            Some(fabric) if self.host.mapped(pe).is_none() => fabric.try_send(pe, channel, tag, body),
            _ => self.shm.try_send(pe, channel, tag, body),
        }
    }

    #[inline]
    pub(super) fn poll(&mut self, deliver: Deliver<'_>) -> Result<bool> {
        let mut worked = self.shm.poll(deliver)?;
        if let Some(fabric) = &mut self.fabric {
            worked |= fabric.poll(deliver)?;
        }
        Ok(worked)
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

    pub(super) fn rest(&mut self) -> Result<Rest> {
        match (self.shm.rest()?, &mut self.fabric) {
            (Rest::Doorbell, Some(fabric)) => fabric.rest(),
            (rest, _) => Ok(rest),
        }
    }
}
