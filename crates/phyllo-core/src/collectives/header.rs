//! The exchange that starts every collective. Who talks to whom depends on the team alone, so members that
//! disagree about anything else still all get to its end, and all learn that they disagree.

use super::signature::{LARGE, Signature};
use super::tree::Level;
use super::{Call, Team};
use crate::comm::port;
use crate::transport::{MAX_BODY, Tag};
use crate::{Error, Kind, Result};
use phyllo_kernels::span::Span;

pub const HEADER: usize = size_of::<Signature>();

/// The codes of `Outcome` in `src/collectives/signature.ts`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// Members differ, or one has an error. No data has changed.
    Refused,
    /// The lengths of the parts are known, and a second step must move them.
    Announced,
}

/// Frames of one stream between two members arrive in order.
#[derive(Clone, Copy)]
pub enum Stream {
    Messages,
    Pieces,
    Offers,
    Credits,
    Grants,
    Arrivals,
    /// Never read: it only wakes a parked task, which then finds that its team has failed.
    Wake,
}

#[cold]
pub fn corrupt(pe: u32) -> Error {
    Error::new(Kind::Communication, format!("PE {pe} sent a corrupt frame in a collective")).blaming([pe])
}

impl Team {
    #[inline]
    pub(super) fn tag(&self, stream: Stream) -> Tag {
        Tag { port: port::MAILBOX, context: self.context, step: stream as u32 }
    }
}

impl Call {
    #[inline]
    pub(super) fn post(&self, pe: u32, stream: Stream, body: &[u8]) -> Result<()> {
        self.comm.post(pe, self.team.tag(stream), body)
    }

    #[inline]
    pub(super) fn take(&self, pe: u32, stream: Stream) -> Option<Vec<u8>> {
        self.comm.queues().mailbox.take(pe, self.team.tag(stream))
    }

    /// A message that holds only its header so far.
    #[inline]
    pub(super) fn new_message(&self, flags: u32) -> Vec<u8> {
        let mut message = self.team.message.take();
        message.clear();
        let signature = Signature { code: self.signature.code | flags, ..self.signature };
        message.extend_from_slice(bytemuck::bytes_of(&signature));
        message
    }

    #[inline]
    pub(super) fn recycle(&self, message: Vec<u8>) {
        if message.capacity() <= MAX_BODY {
            self.team.message.set(message);
        }
    }

    /// A full frame says that the message goes on.
    #[inline]
    pub(super) fn send(&self, pe: u32, mut message: &[u8]) -> Result<()> {
        while let Some((frame, rest)) = message.split_at_checked(MAX_BODY) {
            self.post(pe, Stream::Messages, frame)?;
            message = rest;
        }
        self.post(pe, Stream::Messages, message)
    }

    #[inline]
    pub(super) async fn receive(&self, pe: u32) -> Result<Vec<u8>> {
        let mut message = Vec::new();
        let arrived = || {
            while let Some(frame) = self.take(pe, Stream::Messages) {
                let last = frame.len() < MAX_BODY;
                if message.is_empty() {
                    message = frame;
                } else {
                    message.extend_from_slice(&frame);
                }
                if last {
                    return Ok(Some(std::mem::take(&mut message)));
                }
            }
            self.team.history.check().map(|()| None)
        };
        self.comm.until_delivered(self.team.context, arrived).await
    }

    /// At each level, swaps messages with the other side and has `merge` add theirs to ours. Both include the header.
    #[inline]
    pub(super) async fn exchange(
        &self,
        levels: &[Level],
        message: &mut Vec<u8>,
        mut merge: impl FnMut(&Level, &mut Vec<u8>, &mut [u8]) -> Result<()>,
    ) -> Result<Outcome> {
        let mut known: Signature = bytemuck::pod_read_unaligned(&message[..HEADER]);
        for level in levels {
            level.to.iter().try_for_each(|&pe| self.send(pe, message))?;
            let mut theirs = self.receive(level.from).await?;
            let header = theirs.get(..HEADER).ok_or_else(|| corrupt(level.from))?;
            known = known.merge(bytemuck::pod_read_unaligned(header));
            if known.is_faulty() {
                message.truncate(HEADER);
            } else {
                merge(level, message, &mut theirs)?;
            }
            message[..HEADER].copy_from_slice(bytemuck::bytes_of(&known));
        }
        Ok(match (known.is_faulty(), known.has(LARGE)) {
            (true, _) => Outcome::Refused,
            (false, true) => Outcome::Announced,
            (false, false) => Outcome::Done,
        })
    }

    /// Returns once every member below `levels` has come this far.
    pub(super) async fn meet(&self, levels: &[Level]) -> Result<Outcome> {
        let mut message = self.new_message(0);
        let outcome = self.exchange(levels, &mut message, |_, _, _| Ok(())).await;
        self.recycle(message);
        outcome
    }

    pub(super) async fn agree(&self) -> Result<Outcome> {
        self.meet(&self.team.by_rank.levels).await
    }
}

/// A merge that leaves the members' payloads in the order of their places.
pub fn concatenate(level: &Level, ours: &mut Vec<u8>, theirs: &mut [u8]) -> Result<()> {
    let added = &theirs[HEADER..];
    ours.extend_from_slice(added);
    if !level.is_left() {
        ours[HEADER..].rotate_right(added.len());
    }
    Ok(())
}

#[inline]
pub fn append(message: &mut Vec<u8>, data: Span<'_>) -> Result<()> {
    data.with_bytes(|bytes| message.extend_from_slice(bytes));
    Ok(())
}
