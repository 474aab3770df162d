//! The origin's side of one operation: the locks that it holds, and its requests and RDMA that are in flight.
//!
//! Requests to one target are executed in the order sent. RDMA and work on mapped memory keep no order with them.
//!
//! If the parts have locks, a request that is all of the operation's work on a part takes the lock at the target, is
//! executed, and releases it. For longer work the caller takes the lock first, as with `MPI_Win_lock`.

use std::collections::VecDeque;
use std::mem::offset_of;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use phyllo_kernels::span::Span;

use super::execute::execute;
use super::fabric::{self, Piece, Pieces};
use super::request::{GET, Header, LOCK, LockMode, MAX_DATA, PUT, Request, UNLOCK, corrupt};
use super::transfer::{Direction, Transfer};
use crate::comm::{Comm, Reply};
use crate::memory::window::Part;
use crate::transport::Tag;
use crate::{Result, ports};

/// Enough for the work between two yields to go out without a wait.
const MAX_REQUESTS: usize = 32;
/// RDMA keeps about this many bytes in flight, in 2 to 16 pieces.
const RDMA_BYTES: usize = 2 << 20;

/// Takes the reply to a request. An epoch calls these in the order of their requests.
pub type OnReply<'a> = Box<dyn FnOnce(Vec<u8>) -> Result<()> + 'a>;

enum InFlight<'a> {
    Request(Reply, OnReply<'a>),
    Rdma(Piece<'a>),
}

/// Locks that have been asked for, each with the number of its request.
#[derive(Default)]
pub struct HeldLocks(Vec<(Part, u64)>);

impl HeldLocks {
    /// Frames keep their order, so a lock is released only after the requests that were sent under it.
    pub fn release(self, comm: &Comm) {
        fence(SeqCst);
        for &(part, lock_request) in &self.0 {
            let Request(frame) = Header { lock_request, ..Header::new(part, UNLOCK) }.request(0);
            // The PE exists and the frame is small, so this cannot fail.
            let _ = comm.post(part.pe, Tag { port: ports::RMA, ..Tag::default() }, &frame);
        }
        if !self.0.is_empty() {
            comm.progress();
        }
    }
}

pub struct Epoch<'a> {
    comm: &'a Comm,
    lock_mode: LockMode,
    held: HeldLocks,
    in_flight: VecDeque<InFlight<'a>>,
    /// Whether something in flight could be overtaken by a later access, or by the release of a lock.
    unordered: bool,
    /// The bytes of other PEs' parts that were reached by mapped memory, for statistics.
    pub mapped_bytes: u64,
}

impl<'a> Epoch<'a> {
    pub fn new(comm: &'a Comm, lock_mode: LockMode) -> Self {
        let (held, in_flight, unordered, mapped_bytes) = Default::default();
        Epoch { comm, lock_mode, held, in_flight, unordered, mapped_bytes }
    }

    /// Asks for the locks of some parts at once, and waits for all. While it holds any, an epoch may use no other part.
    pub async fn lock(&mut self, parts: &[Part]) -> Result<()> {
        // Holding one lock while requests wait for another could deadlock.
        self.flush().await?;
        for &part in parts {
            let request = Header { lock: self.lock_mode as u8, ..Header::new(part, LOCK) }.request(0);
            let number = self.post(part, &request, Box::new(|_| Ok(())))?;
            self.held.0.push((part, number));
        }
        self.flush().await
    }

    /// Releases the locks. Whatever this PE does afterwards reaches an element after this epoch's accesses so far.
    pub async fn unlock(&mut self) -> Result<()> {
        if std::mem::take(&mut self.unordered) {
            self.flush().await?;
        }
        self.take_locks().release(self.comm);
        Ok(())
    }

    /// For locks that outlast the epoch.
    pub fn take_locks(&mut self) -> HeldLocks {
        std::mem::take(&mut self.held)
    }

    fn lacks_lock(&self) -> bool {
        self.lock_mode != LockMode::None && self.held.0.is_empty()
    }

    /// A part's memory, if the epoch may work on it in place.
    #[inline]
    pub fn mapped(&self, part: Part) -> Option<Span<'a>> {
        if self.lacks_lock() { None } else { part.mapped(&self.comm.host) }
    }

    pub fn count_mapped(&mut self, part: Part, bytes: usize) {
        self.mapped_bytes += if part.pe == self.comm.host.pe { 0 } else { bytes as u64 };
    }

    /// Whether `transfer` would use RDMA, if it is allowed to.
    pub fn suits_rdma(&self, transfer: &Transfer<'_>) -> bool {
        fabric::suits(transfer) && !self.lacks_lock() && transfer.target.mapped(&self.comm.host).is_none()
    }

    /// Starts a put or get, which `flush` completes. Without `rdma`, a part that is not mapped is sent requests.
    pub async fn transfer(&mut self, transfer: Transfer<'a>, rdma: bool) -> Result<()> {
        if let Some(memory) = self.mapped(transfer.target) {
            self.count_mapped(transfer.target, transfer.shape.len);
            return transfer.copy_mapped(self.comm, memory);
        }
        if rdma && self.suits_rdma(&transfer) { self.by_rdma(transfer).await } else { self.by_requests(transfer).await }
    }

    async fn by_rdma(&mut self, transfer: Transfer<'a>) -> Result<()> {
        let mut pieces = Pieces::new(self.comm, transfer)?;
        while let Some(shape) = pieces.next() {
            self.complete((RDMA_BYTES / shape.len).clamp(2, 16) - 1).await?;
            self.in_flight.push_back(InFlight::Rdma(pieces.start(self.comm, shape).await?));
            self.unordered = true;
        }
        Ok(())
    }

    async fn by_requests(&mut self, mut rest: Transfer<'a>) -> Result<()> {
        while let Some(shape) = rest.shape.split_off(MAX_DATA) {
            let (comm, piece) = (self.comm, Transfer { shape, ..rest });
            let header = |action| Header { shape, word: piece.word as u8, ..Header::new(piece.target, action) };
            if piece.direction == Direction::Put {
                let mut request = header(PUT).request(shape.len);
                piece.pack(comm, Span::of(request.data_mut()))?;
                self.send(piece.target, request, Box::new(|_| Ok(()))).await?;
            } else {
                let unpack = move |reply: Vec<u8>| match reply.len() == shape.len {
                    true => piece.unpack(comm, (&reply).into()),
                    false => Err(corrupt()),
                };
                self.send(piece.target, header(GET).request(0), Box::new(unpack)).await?;
            }
        }
        Ok(())
    }

    /// Executes a request in place if it may, and otherwise sends it.
    pub async fn perform(&mut self, part: Part, request: Request, on_reply: OnReply<'a>) -> Result<()> {
        let Some(memory) = self.mapped(part) else { return self.send(part, request, on_reply).await };
        let (header, data) = Header::parse(&request.0)?;
        self.count_mapped(part, header.shape.len);
        on_reply(execute(memory, &header, data)?)
    }

    /// Has the target execute a request, even if its part is mapped.
    pub async fn send(&mut self, part: Part, mut request: Request, on_reply: OnReply<'a>) -> Result<()> {
        self.complete(MAX_REQUESTS - 1).await?;
        if self.lacks_lock() {
            request.0[offset_of!(Header, lock)] = self.lock_mode as u8;
        }
        self.unordered |= self.lock_mode == LockMode::None && self.mapped(part).is_some();
        self.post(part, &request, on_reply).map(drop)
    }

    /// Waits until the targets have executed every request that this PE has sent them, in any epoch.
    pub async fn fence(&mut self, parts: &[Part]) -> Result<()> {
        for &part in parts {
            self.send(part, Header::new(part, GET).request(0), Box::new(|_| Ok(()))).await?;
        }
        self.flush().await
    }

    fn post(&mut self, part: Part, request: &Request, on_reply: OnReply<'a>) -> Result<u64> {
        let (number, reply) = self.comm.request(part.pe, ports::RMA, &request.0)?;
        self.in_flight.push_back(InFlight::Request(reply, on_reply));
        if part.pe == self.comm.host.pe {
            self.comm.progress();
        }
        Ok(number)
    }

    /// Waits until everything that was started is complete, and so visible at its target.
    pub async fn flush(&mut self) -> Result<()> {
        self.complete(0).await
    }

    /// Completes the oldest operations, until at most `left` are in flight.
    async fn complete(&mut self, left: usize) -> Result<()> {
        while self.in_flight.len() > left {
            // An operation stays listed while it is awaited, so that it still counts if the task is cancelled.
            let reply = match &self.in_flight[0] {
                InFlight::Request(reply, _) => self.comm.until(|| reply.take()).await,
                InFlight::Rdma(piece) => piece.finish(self.comm).await.map(|()| Vec::new()),
            };
            let (operation, reply) = (self.in_flight.pop_front(), reply?);
            if let Some(InFlight::Request(_, on_reply)) = operation {
                on_reply(reply)?;
            }
        }
        Ok(())
    }

    /// Call this before an error is returned. The parts may be freed after that, and a target cannot refuse RDMA.
    pub async fn await_rdma(&mut self) {
        for operation in &self.in_flight {
            if let InFlight::Rdma(piece) = operation {
                // The caller has an error to report already.
                let _ = piece.finish(self.comm).await;
            }
        }
    }

    /// How many requests are in flight, and how many pieces of RDMA.
    pub fn in_flight(&self) -> (usize, usize) {
        let rdma = self.in_flight.iter().filter(|operation| matches!(operation, InFlight::Rdma(_))).count();
        (self.in_flight.len() - rdma, rdma)
    }
}

impl Drop for Epoch<'_> {
    fn drop(&mut self) {
        if !self.held.0.is_empty() {
            self.take_locks().release(self.comm);
        }
    }
}
