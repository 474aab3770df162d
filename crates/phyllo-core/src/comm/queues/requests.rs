//! Requests that wait for their services.
//!
//! A thread takes a request and its service out together, so it needs no lock while it serves. A transport lends one frame
//! of a sender at a time, which keeps each sender's order and bounds this queue.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustc_hash::FxHashMap;

use crate::comm::service::{Replies, Service};
use crate::transport::Frame;
use crate::{Error, Kind, Result, bail};

pub struct Job {
    pub request: Frame,
    pub service: Box<dyn Service>,
    pub replies: Replies,
}

impl Job {
    pub fn run(&mut self) -> Result<()> {
        let Job { request, service, replies } = self;
        let serve = AssertUnwindSafe(|| service.serve(request.source, request.tag, request.body(), replies));
        catch_unwind(serve).unwrap_or_else(|_| Err(Error::new(Kind::Runtime, "internal error in a service of Phyllo")))
    }
}

#[derive(Default)]
pub struct Requests {
    waiting: VecDeque<Frame>,
    /// By port. None while a thread runs the service.
    services: FxHashMap<u8, Option<Box<dyn Service>>>,
}

impl Requests {
    pub fn add_service(&mut self, port: u8, service: Box<dyn Service>) {
        assert!(self.services.insert(port, Some(service)).is_none(), "port {port} has a service already");
    }

    pub fn push(&mut self, request: Frame) -> Result<()> {
        if !self.services.contains_key(&request.tag.port) {
            let (source, port) = (request.source, request.tag.port);
            bail!(Communication, "PE {source} sent a corrupt frame, for the unknown port {port}");
        }
        self.waiting.push_back(request);
        Ok(())
    }

    #[inline]
    fn first_ready(&self) -> Option<usize> {
        self.waiting.iter().position(|request| self.services[&request.tag.port].is_some())
    }

    pub fn has_job(&self) -> bool {
        self.first_ready().is_some()
    }

    #[inline]
    pub fn take_job(&mut self) -> Option<Job> {
        let request = self.waiting.remove(self.first_ready()?)?;
        let service = self.services.get_mut(&request.tag.port)?.take()?;
        Some(Job { request, service, replies: Replies::default() })
    }

    pub fn return_service(&mut self, port: u8, service: Box<dyn Service>) {
        self.services.insert(port, Some(service));
    }
}
