//! Both transports as one. A PE is reached by mapped memory if it can be.

use std::sync::Arc;

use phyllo_kernels::span::ConstSpan;

use crate::Result;
use crate::memory::host::Host;
use crate::transport::ofi::Fabric;
use crate::transport::shm::Shm;
use crate::transport::{Rest, Tag, Transport, VirtualChannel};

pub struct Frame {
    pub source: u32,
    pub tag: Tag,
    body: Vec<u8>,
}

impl Frame {
    pub fn body(&self) -> &[u8] {
        &self.body
    }
}

pub struct Transports {
    frames: std::collections::VecDeque<Frame>,
    lent: Vec<u32>,
    host: Arc<Host>,
    pub shm: Shm,
    pub fabric: Option<Fabric>,
}

impl Transports {
    pub(super) fn new(host: Arc<Host>, fabric: Option<Fabric>) -> Transports {
        Transports { frames: Default::default(), lent: Vec::new(), shm: Shm::new(host.clone()), fabric, host }
    }

    #[inline]
    pub(super) fn try_send(&mut self, pe: u32, channel: VirtualChannel, tag: Tag, body: ConstSpan<'_>) -> Result<bool> {
        match &mut self.fabric {
            Some(fabric) if self.host.mapped(pe).is_none() => fabric.try_send(pe, channel, tag, body),
            _ => self.shm.try_send(pe, channel, tag, body),
        }
    }

    #[inline]
    pub(super) fn holds(&self, source: u32) -> bool {
        self.lent.contains(&source) || self.frames.iter().any(|frame| frame.source == source)
    }

    pub(super) fn receive(&mut self) -> Result<Option<Frame>> {
        let frame = self
            .frames
            .iter()
            .position(|frame| !self.lent.contains(&frame.source))
            .and_then(|at| self.frames.remove(at));
        self.lent.extend(frame.as_ref().map(|frame| frame.source));
        Ok(frame)
    }

    pub(super) fn release(&mut self, frame: Frame) -> Result<()> {
        self.lent.retain(|&source| source != frame.source);
        Ok(())
    }

    pub(super) fn poll(&mut self) -> Result<bool> {
        let deliver = &mut |source, tag, body: &[u8]| {
            self.frames.push_back(Frame { source, tag, body: body.to_vec() });
            Ok(())
        };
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
