//! The command queues over both transports: routing, backlogs, the mailbox and the services.
//! One lock guards it all, held by the JavaScript thread or the progress thread.

mod backlog;
mod direct;
mod fabric;
mod failure;
mod mailbox;
pub mod port;
mod transports;

use std::sync::Arc;
use std::time::Instant;

use self::backlog::Backlog;
pub use self::fabric::FailureService;
pub use self::failure::FAILED_WORLDS;
use self::failure::Failure;
use self::mailbox::Mailbox;
pub use self::mailbox::Reply;
use self::port::{Replies, Service};
use self::transports::Transports;
use crate::comm::progress::Alarm;
use crate::memory::host::Host;
use crate::transport::ofi::Fabric;
use crate::transport::{MAX_BODY, Rest, Tag, VirtualChannel};
use crate::{Error, Result, bail};

const POLLS_A_CLOCK_READ: u64 = 64;

/// What this PE has sent to others.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub frames: u64,
    pub bytes: u64,
}

pub struct Queues {
    pub transports: Transports,
    pub traffic: Traffic,
    /// Counts what a task could be waiting for, so that JavaScript never sleeps through any of it.
    pub events: u64,
    /// Counts the calls of `progress`.
    pub polls: u64,
    pub alarm: Arc<Alarm>,
    backlogs: [Backlog; 2],
    pub mailbox: Mailbox,
    services: [Option<Box<dyn Service>>; port::COUNT],
    replies: Replies,
    deferring: bool,
    failure: Option<Failure>,
}

impl Queues {
    pub fn new(host: Arc<Host>, fabric: Option<Fabric>, alarm: Alarm) -> Queues {
        Queues {
            mailbox: Mailbox::default(),
            transports: Transports::new(host, fabric),
            traffic: Traffic::default(),
            events: 0,
            polls: 0,
            alarm: Arc::new(alarm),
            backlogs: Default::default(),
            services: Default::default(),
            replies: Replies::default(),
            deferring: false,
            failure: None,
        }
    }

    pub fn add_service(&mut self, port: u8, service: impl Service + 'static) {
        self.services[usize::from(port)] = Some(Box::new(service));
    }

    /// Never waits: a frame without credit is copied to the backlog.
    #[inline]
    pub fn send(&mut self, pe: u32, channel: VirtualChannel, tag: Tag, body: &[u8]) -> Result<()> {
        if !self.try_send(pe, channel, tag, body)? {
            self.count(pe, body.len());
            self.backlogs[channel as usize].push(pe, tag, body.to_vec());
        }
        Ok(())
    }

    /// False, with nothing sent, while the virtual channel has no credit.
    #[inline]
    pub fn try_send(&mut self, pe: u32, channel: VirtualChannel, tag: Tag, body: &[u8]) -> Result<bool> {
        self.transports.host.check_pe(pe)?;
        if body.len() > MAX_BODY {
            bail!(Runtime, "a frame of {} bytes is over the limit of {MAX_BODY}", body.len());
        }
        if self.failure.is_some() || self.backlogs[channel as usize].holds(pe) {
            return Ok(false);
        }
        let sent = self.transports.try_send(pe, channel, tag, body);
        let sent = self.or_fail(sent).unwrap_or(false);
        if sent {
            self.count(pe, body.len());
        }
        Ok(sent)
    }

    #[inline]
    fn count(&mut self, pe: u32, bytes: usize) {
        if pe != self.transports.host.pe {
            self.traffic.frames += 1;
            self.traffic.bytes += bytes as u64;
        }
    }

    pub fn backlog_bytes(&self, channel: VirtualChannel) -> usize {
        self.backlogs[channel as usize].bytes()
    }

    /// Serves the native channel and retries the backlogs. True if anything happened.
    #[inline]
    pub fn progress(&mut self) -> bool {
        if self.failure.is_some() {
            return false;
        }
        self.polls += 1;
        if self.polls.is_multiple_of(POLLS_A_CLOCK_READ) {
            self.alarm.postpone();
        }
        let worked = self.try_progress();
        let worked = self.or_fail(worked).unwrap_or(true);
        self.events += u64::from(worked);
        worked
    }

    #[inline]
    fn try_progress(&mut self) -> Result<bool> {
        let Queues { transports, mailbox, services, replies, deferring, .. } = self;
        let mut served = false;
        let mut deliver = |source: u32, tag: Tag, body: &[u8]| {
            if tag.port <= port::REPLY {
                mailbox.deliver(source, tag, body);
                return Ok(());
            }
            served = true;
            match services.get_mut(usize::from(tag.port)) {
                Some(Some(service)) => service.serve(source, tag, body, replies),
                _ => bail!(Communication, "PE {source} sent a corrupt frame, for the unknown port {}", tag.port),
            }
        };
        let mut worked = transports.poll(&mut deliver)?;
        if served || *deferring {
            *deferring = false;
            for service in services.iter_mut().flatten() {
                *deferring |= service.resume(replies)?;
            }
            for (pe, tag, body) in std::mem::take(&mut self.replies.0) {
                self.send(pe, VirtualChannel::Native, tag, &body)?;
                worked = true;
            }
        }
        for channel in [VirtualChannel::Native, VirtualChannel::Messages] {
            let backlog = &mut self.backlogs[channel as usize];
            if !backlog.is_empty() {
                worked |= backlog.drain(|pe, tag, body| self.transports.try_send(pe, channel, tag, body))?;
            }
        }
        Ok(worked)
    }

    #[inline]
    pub fn has_messages(&mut self) -> bool {
        self.failure.is_none() && self.transports.has_messages()
    }

    /// Offers batches of messages with their source, after a flag that is set for those from the fabric.
    pub fn take_messages(&mut self, accept: impl FnMut(bool, u32, &[u8]) -> bool) {
        let taken = self.transports.take_messages(accept);
        self.or_fail(taken);
    }

    /// Arms the doorbell, and says how the progress thread may wait.
    pub fn rest(&mut self) -> Rest {
        let rest = self.transports.rest();
        self.or_fail(rest).unwrap_or(Rest::NotYet)
    }

    /// Whether something waits that no signal will announce: returning credit, or a service's lock.
    pub fn needs_polling(&self) -> bool {
        self.deferring || self.backlogs.iter().any(|backlog| !backlog.is_empty())
    }

    /// Gives the time of the next call, if one is needed.
    pub fn tick(&mut self, now: Instant) -> Option<Instant> {
        let next = self.transports.fabric.as_mut()?.tick(now);
        self.or_fail(next)
    }

    /// The first failure stands, and nothing is sent or served after it.
    pub fn fail(&mut self, error: Error) {
        if self.failure.is_none() {
            self.failure = Some(Failure::new(error));
            self.events += 1;
            self.transports.host.own().ring();
        }
    }

    #[inline]
    pub fn failure(&self) -> Option<&Error> {
        self.failure.as_ref().map(Failure::error)
    }

    #[inline]
    pub fn or_fail<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.fail(error)).ok()
    }
}
