//! The command queues over both transports: sending, backlogs, and the routing of frames by port.
//! One lock guards them, which no thread holds for longer than a poll.

mod backlog;
mod failure;
mod mailbox;
mod requests;
mod transports;

use std::sync::Arc;

use phyllo_kernels::span::{ConstSpan, Span};

use self::backlog::Backlog;
pub use self::failure::FAILED_WORLDS;
use self::failure::Failure;
use self::mailbox::Mailbox;
pub use self::mailbox::Reply;
use self::requests::{Job, Requests};
use self::transports::Transports;
use super::service::{Service, port};
use crate::memory::host::Host;
use crate::transport::ofi::{CompletionFlag, Fabric, Work, decode_notice, encode_notice};
use crate::transport::{MAX_BODY, Tag, Transport, VirtualChannel, WaitOn};
use crate::{Error, Kind, Result, bail};

/// The most frames that one poll routes or serves, so that busy senders cannot keep it from returning.
pub const FRAMES_PER_POLL: usize = 64;

/// What this PE has sent to others.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub frames: u64,
    pub bytes: u64,
}

pub struct Queues {
    pub mailbox: Mailbox,
    pub traffic: Traffic,
    pub(super) host: Arc<Host>,
    /// Counts whatever a task could be waiting for, so that the main thread sleeps through none of it.
    pub(super) events: u64,
    /// Counts the calls of `poll`.
    pub(super) polls: u64,
    requests: Requests,
    pub(super) transports: Transports,
    /// By virtual channel.
    backlogs: [Backlog; 2],
    failure: Option<Failure>,
}

impl Queues {
    pub fn new(host: Arc<Host>, fabric: Option<Fabric>) -> Queues {
        let (mailbox, traffic, requests, backlogs) = Default::default();
        let transports = Transports::new(host.clone(), fabric);
        Queues { mailbox, traffic, host, events: 0, polls: 0, requests, transports, backlogs, failure: None }
    }

    pub fn add_service(&mut self, port: u8, service: impl Service + 'static) {
        self.requests.add_service(port, Box::new(service));
    }

    pub(super) fn close(&mut self) {
        self.requests = Requests::default();
        self.transports.fabric = None;
    }

    /// Never waits: a frame without credit is copied to the backlog.
    #[inline]
    pub(super) fn send(&mut self, pe: u32, channel: VirtualChannel, tag: Tag, body: ConstSpan<'_>) -> Result<()> {
        self.host.check_pe(pe)?;
        if body.len() > MAX_BODY {
            bail!(Runtime, "a frame of {} bytes is over the limit of {MAX_BODY}", body.len());
        }
        self.count(pe, body.len());
        let blocked = self.failure.is_some() || self.backlogs[channel as usize].holds(pe);
        let sent = if blocked { Ok(false) } else { self.transports.try_send(pe, channel, tag, body) };
        if self.or_fail(sent) != Some(true) {
            self.backlogs[channel as usize].push(pe, tag, body.to_vec());
        }
        Ok(())
    }

    #[inline]
    fn count(&mut self, pe: u32, bytes: usize) {
        if pe != self.host.pe {
            self.traffic.frames += 1;
            self.traffic.bytes += bytes as u64;
        }
    }

    pub fn backlog_bytes(&self, channel: VirtualChannel) -> usize {
        self.backlogs[channel as usize].bytes()
    }

    /// Whether frames wait for credit, whose return nothing signals.
    pub(super) fn has_backlog(&self) -> bool {
        self.backlogs.iter().any(|backlog| !backlog.is_empty())
    }

    pub fn fabric(&mut self) -> Result<&mut Fabric> {
        match &mut self.transports.fabric {
            Some(fabric) => Ok(fabric),
            None => bail!(Runtime, "this world has no open fabric"),
        }
    }

    /// Starts the read, write or atomic that `prepare` gives. None while there is no room for it.
    pub fn start_on_fabric(
        &mut self,
        pe: u32,
        prepare: impl FnOnce(&mut Fabric) -> Result<Work>,
    ) -> Result<Option<CompletionFlag>> {
        if self.failure.is_some() || !self.fabric()?.has_room(pe) {
            return Ok(None);
        }
        let work = prepare(self.fabric()?)?;
        let bytes = match &work {
            Work::Write(.., range) | Work::Signal(.., range, _) | Work::Read(.., range) => range.len(),
            _ => 8,
        };
        self.count(pe, bytes);
        let flag = self.fabric()?.start(pe, work);
        Ok(self.or_fail(flag))
    }

    /// Drives the transports, routes the frames that have come, and retries the backlogs. It runs no service.
    /// True if anything happened.
    #[inline]
    pub(super) fn poll(&mut self) -> bool {
        self.polls += 1;
        self.attempt(|queues| {
            let mut worked = queues.transports.poll()? | queues.route_frames()?;
            for channel in [VirtualChannel::Native, VirtualChannel::Messages] {
                let backlog = &mut queues.backlogs[channel as usize];
                if !backlog.is_empty() {
                    worked |=
                        backlog.drain(|pe, tag, body| queues.transports.try_send(pe, channel, tag, body.into()))?;
                }
            }
            Ok(worked)
        })
    }

    /// Runs `work` unless the job has failed. Its error fails the job, and its `true` counts as an event.
    #[inline]
    fn attempt(&mut self, work: impl FnOnce(&mut Queues) -> Result<bool>) -> bool {
        if self.failure.is_some() {
            return false;
        }
        let worked = work(self);
        let worked = self.or_fail(worked).unwrap_or(true);
        self.events += u64::from(worked);
        worked
    }

    #[inline]
    fn route_frames(&mut self) -> Result<bool> {
        for count in 0..FRAMES_PER_POLL {
            let Some(frame) = self.transports.receive()? else { return Ok(count > 0) };
            match frame.tag.port {
                port::MAILBOX => self.mailbox.deliver(frame.source, frame.tag, frame.body()),
                port::REPLY => self.mailbox.deliver_reply(frame.source, frame.tag, frame.body()),
                port::FAILURE => return Err(decode_notice(frame.source, frame.body())),
                _ => {
                    self.requests.push(frame)?;
                    continue;
                }
            }
            self.transports.release(frame)?;
        }
        Ok(true)
    }

    /// The oldest request whose service is not running, with that service. Both return by `finish_job`.
    #[inline]
    pub(super) fn take_job(&mut self) -> Option<Job> {
        if self.failure.is_some() { None } else { self.requests.take_job() }
    }

    /// Frees the request's place in its transport, and sends the service's replies.
    pub(super) fn finish_job(&mut self, job: Job, outcome: Result<()>) {
        let Job { request, service, replies } = job;
        self.requests.return_service(request.tag.port, service);
        self.attempt(|queues| {
            outcome?;
            queues.transports.release(request)?;
            for (pe, tag, body) in replies.0 {
                queues.send(pe, VirtualChannel::Native, tag, (&body).into())?;
            }
            // A burst of requests is served without driving the provider again for each.
            if !queues.requests.has_job() {
                queues.route_frames()?;
            }
            Ok(true)
        });
    }

    /// As `Mailbox::take`, but it also looks for the frame itself, and lends it to `user` where it lies.
    #[inline]
    pub fn take_with<R>(&mut self, source: u32, tag: Tag, mut user: impl FnMut(&[u8]) -> R) -> Option<R> {
        if let Some(body) = self.mailbox.take(source, tag) {
            return Some(user(&body));
        }
        let (mut result, mut blocked) = (None, false);
        let looked = self.transports.shm.receive_from(source, |found, body| {
            blocked = found != tag;
            result = (!blocked).then(|| user(body));
            !blocked
        });
        if self.or_fail(looked)? && !blocked {
            return result;
        }
        self.poll();
        self.mailbox.take(source, tag).map(|body| user(&body))
    }

    #[inline]
    pub fn has_messages(&mut self) -> bool {
        self.failure.is_none() && self.transports.has_messages()
    }

    /// Copies batches of messages to `inbox`, each after two u32s (source and length) and padded to 8 bytes.
    /// Returns the bytes used.
    pub(super) fn take_messages(&mut self, inbox: Span<'_>) -> usize {
        let (mut end, both) = (0, self.host.uses_network && self.host.local_peers().len() > 1);
        let taken = self.transports.take_messages(|from_fabric, source, body| {
            // Local peers leave room for the fabric, so that they cannot starve it.
            let limit = if both && !from_fabric { inbox.len() / 2 } else { inbox.len() };
            let next = end + 8 + body.len().next_multiple_of(8);
            let accepted = next <= limit
                && inbox.write(end, bytemuck::bytes_of(&[source, body.len() as u32])).is_ok()
                && inbox.write(end + 8, body).is_ok();
            if accepted {
                end = next;
            }
            accepted
        });
        self.or_fail(taken);
        end
    }

    /// Arms the doorbell, and says what the progress thread may sleep on.
    pub(super) fn prepare_wait(&mut self) -> WaitOn {
        let wait = if self.requests.has_job() { Ok(WaitOn::Nothing) } else { self.transports.prepare_wait() };
        self.or_fail(wait).unwrap_or(WaitOn::Nothing)
    }

    /// The first failure stands, and nothing is sent or served after it.
    pub(super) fn fail(&mut self, error: Error) {
        if self.failure.is_none() {
            self.failure = Some(Failure::new(error));
            self.events += 1;
            self.host.own().ring();
        }
    }

    #[inline]
    pub fn failure(&self) -> Option<&Error> {
        self.failure.as_ref().map(|failure| &failure.error)
    }

    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        self.failure().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    #[inline]
    fn or_fail<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.fail(error)).ok()
    }

    /// In a job that uses the fabric, tells the other PEs why it has failed, as far as they can be reached.
    pub(super) fn announce(&mut self, failure: &Error) {
        let (Some(fabric), host) = (&mut self.transports.fabric, &self.host) else { return };
        let notice = match failure.kind {
            Kind::Network => failure.clone(),
            _ => Error::new(Kind::Network, format!("PE {} failed: {failure}", host.pe)).blaming([host.pe]),
        };
        fabric.announce(&notice);
        let (tag, body) = (Tag { port: port::FAILURE, ..Tag::default() }, encode_notice(&notice));
        for peer in host.local_peers().iter().filter(|peer| peer.pe != host.pe && host.mapped(peer.pe).is_some()) {
            // A peer whose ring is full learns of the failure when this PE goes.
            let _ = self.transports.shm.try_send(peer.pe, VirtualChannel::Native, tag, (&body).into());
        }
    }
}
