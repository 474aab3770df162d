//! The two virtual channels, as sends into posted buffers.

use phyllo_fabric::Registration;

use super::Fabric;
use super::memory::span_of;
use super::queue::{Ticket, Work};
use super::wire::{CONTROL, FAILURE, HEADER, Header, corrupt, decode_notice};
use crate::transport::{Deliver, Rest, Tag, Transport, VirtualChannel};
use crate::{Result, bail};
use phyllo_kernels::span::ConstSpan;

const NATIVE: u32 = VirtualChannel::Native as u32;
const MESSAGES: u32 = VirtualChannel::Messages as u32;

impl Fabric {
    /// Sends a frame whatever the credit, with all the credit that is due to the peer.
    pub(super) fn transmit<'b>(
        &mut self,
        pe: u32,
        kind: u32,
        sequence: u32,
        tag: Tag,
        body: impl Into<ConstSpan<'b>>,
        ticket: Option<Ticket>,
    ) -> Result<()> {
        let body = body.into();
        let (source, token, buffer) = (self.host.pe, self.host.token, self.buffer(HEADER + body.len())?);
        let link = self.link(pe);
        link.pulse.spoke = true;
        let returned = link.inbound.each_mut().map(|channel| channel.settle());
        let header = Header { token, source, kind, sequence, returned, tag: tag.to_bytes() };
        span_of(&buffer).write(0, bytemuck::bytes_of(&header))?;
        span_of(&buffer).write(HEADER, body)?;
        self.queue.submit(pe, Work::Send(buffer, HEADER + body.len()), ticket)
    }

    /// None for a frame that is not of this job.
    fn header(&self, buffer: &Registration, length: usize) -> Option<Header> {
        let header: Header = span_of(buffer).slice(0, HEADER).ok()?.with_bytes(bytemuck::pod_read_unaligned);
        (length >= HEADER && header.token == self.host.token).then_some(header)
    }

    /// Counts frames that have arrived, but that no poll has taken yet, as signs of life.
    pub(super) fn note_senders(&mut self) {
        for index in 0..self.queue.arrived.len() {
            let (buffer, length) = &self.queue.arrived[index];
            if let Some(header) =
                self.header(buffer, *length).filter(|header| self.host.check_pe(header.source).is_ok())
            {
                self.link(header.source).pulse.silence = 0;
            }
        }
    }

    fn receive(&mut self, header: Header, body: &[u8], deliver: Deliver<'_>) -> Result<()> {
        let Header { source, kind, sequence, .. } = header;
        if source as usize >= self.host.size() {
            bail!(Communication, "a corrupt frame came over libfabric, from PE {source} of {}", self.host.size());
        }
        if !self.unheard.is_empty() && self.unheard.remove(&source) && self.unheard.is_empty() {
            self.queue.endpoint.lock().remove_file();
        }
        let (window, tag) = (self.window, Tag::from_bytes(header.tag));
        let link = self.link(source);
        link.pulse.silence = 0;
        link.outbound.iter_mut().zip(header.returned).for_each(|(channel, total)| channel.refund(total));
        let channel = match kind {
            NATIVE | MESSAGES => &mut link.inbound[kind as usize],
            CONTROL => return Ok(()),
            FAILURE if self.queue.finishing => return Ok(()),
            FAILURE => return Err(decode_notice(source, body)),
            _ => return Err(corrupt(source)),
        };
        let is_next = channel.is_next(sequence);
        if kind == NATIVE && is_next {
            deliver(source, tag, body)?;
            channel.consume(body.len());
            while let Some(frame) = channel.front() {
                deliver(source, frame.tag, frame.body())?;
                channel.consume(frame.body().len());
            }
            return self.return_credit(source);
        }
        if !channel.hold(sequence, tag, body, window) {
            return Err(corrupt(source));
        }
        if is_next {
            self.senders.push_back(source);
        }
        Ok(())
    }

    fn return_credit(&mut self, pe: u32) -> Result<()> {
        let window = self.window;
        if self.link(pe).inbound.iter().any(|channel| channel.owes(window)) {
            self.transmit(pe, CONTROL, 0, Tag::default(), &[], None)?;
        }
        Ok(())
    }
}

impl Transport for Fabric {
    fn try_send<'b>(
        &mut self,
        pe: u32,
        channel: VirtualChannel,
        tag: Tag,
        body: impl Into<ConstSpan<'b>>,
    ) -> Result<bool> {
        let (window, body) = (self.window, body.into());
        if !self.has_room(pe) {
            self.drive()?;
        }
        if !self.has_room(pe) {
            return Ok(false);
        }
        let Some(sequence) = self.link(pe).outbound[channel as usize].spend(body.len(), window) else {
            return Ok(false);
        };
        self.transmit(pe, channel as u32, sequence, tag, body, None).map(|()| true)
    }

    fn poll(&mut self, deliver: Deliver<'_>) -> Result<bool> {
        self.drive()?;
        while let Some((buffer, length)) = self.queue.arrived.pop_front() {
            if let Some(header) = self.header(&buffer, length) {
                span_of(&buffer)
                    .slice(HEADER, length - HEADER)?
                    .with_bytes(|body| self.receive(header, body, deliver))?;
            }
            self.queue.submit(self.host.pe, Work::Receive(buffer), None)?;
        }
        Ok(std::mem::take(&mut self.unreported))
    }

    fn has_messages(&mut self) -> bool {
        !self.senders.is_empty()
    }

    fn take_messages(&mut self, accept: &mut dyn FnMut(u32, &[u8]) -> bool) -> Result<()> {
        while let Some(&source) = self.senders.front() {
            let channel = &mut self.link(source).inbound[VirtualChannel::Messages as usize];
            let body = channel.front().expect("a sender is listed only with a frame").body();
            if !accept(source, body) {
                break;
            }
            channel.consume(body.len());
            let has_more = channel.front().is_some();
            self.senders.pop_front();
            self.senders.extend(has_more.then_some(source));
            self.return_credit(source)?;
        }
        Ok(())
    }

    fn rest(&mut self) -> Result<Rest> {
        let rest = self.queue.rest();
        if matches!(rest, Rest::Poll | Rest::Doorbell) {
            // The doorbell is armed by now, so whoever posts after this look rings it.
            self.drive()?;
        }
        Ok(if self.unreported { Rest::NotYet } else { rest })
    }
}
