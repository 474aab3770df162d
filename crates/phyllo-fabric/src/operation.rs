//! What can be posted to an endpoint, and what comes back.

use crate::atomic::Atomic;
use crate::error::Result;
use crate::memory::{LocalBuffer, RemoteKey};

/// A place in the endpoint's address vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer(pub(crate) u64);

/// A byte of a peer's registered memory. The peer's provider checks the key and the range.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub peer: Peer,
    pub remote: RemoteKey,
    pub offset: u64,
}

impl Target {
    pub(crate) fn address(&self) -> u64 {
        self.remote.base.wrapping_add(self.offset)
    }
}

/// Operations keep no order among themselves.
#[derive(Clone, Copy)]
pub enum Operation<'a> {
    /// Takes one send from any peer.
    Receive(LocalBuffer<'a>),
    /// Completes when the buffer may be reused.
    Send(Peer, LocalBuffer<'a>),
    /// Completes when the bytes are visible at the target.
    Write(Target, LocalBuffer<'a>),
    /// A write with remote CQ data, which completes when the buffer may be reused. The target gets the number as a
    /// `SIGNAL` once it has the bytes. Only for an endpoint that `has_signals`.
    Signal(Target, LocalBuffer<'a>, u64),
    Read(Target, LocalBuffer<'a>),
    Atomic(Target, Atomic),
}

/// The id of a peer's `Operation::Signal`, whose number is the result.
pub const SIGNAL: u64 = u64::MAX;

#[derive(Clone, Debug)]
pub struct Completion {
    /// As given to `post`.
    pub id: u64,
    /// A receive's length, or an atomic's previous value.
    pub result: Result<u64>,
}
