//! Moving ranges of bytes between members, many at once, with a bound on what is under way.
//!
//! A large flow is offered to a local peer (`offer`) or pushed to a distant member (`push`). A small one goes as frames.

use std::ops::Range;

use super::Call;
use super::frames::{Allowance, Frames};
use super::memory::{Memory, take_front};
use super::offer::{Offers, Reader, Shelf};
use super::push::{Docks, Grants, Pushes};
use crate::Result;
use crate::transport::MAX_BODY;
use phyllo_kernels::reduce::Reduction;

/// Below this, one more copy costs less than the wait for a reader to finish.
const SMALLEST_OFFER: usize = 8 << 10;
/// A member copies its own part in steps of this size, whenever it would else wait.
const IDLE_COPY: usize = 64 << 10;

/// Bytes to or from a world PE. Those of one PE are listed together, and in the same order at both ends.
#[derive(Clone)]
pub struct Flow {
    pub pe: u32,
    /// What has not been set on its way yet.
    pub range: Range<usize>,
}

/// What a receiver does with the bytes.
#[derive(Clone, Copy)]
pub enum Landing {
    Copy,
    /// They are the left operand, and the target is the right one.
    Before(Reduction),
    After(Reduction),
}

impl Landing {
    /// With whether the target is the left operand.
    pub fn reduction(self) -> Option<(Reduction, bool)> {
        match self {
            Landing::Copy => None,
            Landing::Before(reduction) => Some((reduction, false)),
            Landing::After(reduction) => Some((reduction, true)),
        }
    }
}

pub struct Transfer<'a> {
    pub source: &'a Memory,
    pub sends: Vec<Flow>,
    pub target: &'a Memory,
    pub receives: Vec<Flow>,
    pub landing: Landing,
    /// How many members may send to one; the same on all of them.
    pub senders: usize,
}

/// What the flows of one transfer share. Each step of a flow returns a measure of its work, which is 0 if it has to wait.
pub struct Ends<'a> {
    pub call: &'a Call,
    pub source: &'a Memory,
    pub target: &'a Memory,
    pub landing: Landing,
    pub allowance: Allowance,
    pub shelf: Shelf,
    pub docks: Docks,
}

impl Ends<'_> {
    pub fn land(&self, at: usize, bytes: &[u8]) -> Result<()> {
        self.call.with(self.target, &(at..at + bytes.len()), |target| match self.landing.reduction() {
            None => target.write(0, bytes),
            Some((reduction, target_is_left)) => reduction.absorb(target, bytes, target_is_left),
        })
    }
}

/// One end of a flow. Both choose its route alike, from its length and from where they are.
enum Route {
    SendFrames(Frames),
    TakeFrames(Frames),
    Offer(Offers),
    Read(Reader),
    Push(Pushes),
    Grant(Grants),
}

impl Route {
    fn choose(call: &Call, flow: &Flow, sends: bool) -> Route {
        let (len, near) = (flow.range.len(), call.comm.host.mapped(flow.pe).is_some());
        match (near, sends) {
            (true, true) if len >= SMALLEST_OFFER => Route::Offer(Offers::new(len)),
            (true, false) if len >= SMALLEST_OFFER => Route::Read(Reader::default()),
            (false, true) if len > MAX_BODY => Route::Push(Pushes::default()),
            (false, false) if len > MAX_BODY => Route::Grant(Grants::default()),
            (_, true) => Route::SendFrames(Frames::default()),
            (_, false) => Route::TakeFrames(Frames::default()),
        }
    }

    fn step(&mut self, flow: &mut Flow, ends: &mut Ends<'_>) -> Result<usize> {
        let (work, instead) = match self {
            Route::SendFrames(frames) => return frames.send(flow, ends),
            Route::TakeFrames(frames) => return frames.take(flow, ends),
            Route::Offer(offers) => return offers.step(flow, ends),
            Route::Read(reader) => return reader.step(flow, ends),
            Route::Push(pushes) => (pushes.step(flow, ends)?, Route::SendFrames as fn(Frames) -> Route),
            Route::Grant(grants) => (grants.step(flow, ends)?, Route::TakeFrames as fn(Frames) -> Route),
        };
        if work.is_none() {
            *self = instead(Frames::default());
        }
        Ok(work.unwrap_or(1))
    }

    fn is_idle(&self) -> bool {
        match self {
            Route::SendFrames(_) | Route::TakeFrames(_) | Route::Read(_) => true,
            Route::Offer(offers) => offers.is_idle(),
            Route::Push(pushes) => pushes.is_idle(),
            Route::Grant(grants) => grants.is_idle(),
        }
    }
}

impl Call {
    pub(super) async fn transfer(&self, transfer: Transfer<'_>) -> Result<()> {
        self.transfer_and_copy(transfer, 0..0, 0).await
    }

    /// Also copies the range `own` of the source to `at` in the target.
    pub(super) async fn transfer_and_copy(
        &self,
        transfer: Transfer<'_>,
        mut own: Range<usize>,
        at: usize,
    ) -> Result<()> {
        let Transfer { source, sends, target, receives, landing, senders } = transfer;
        let (allowance, shelf, docks) = (Allowance::among(senders), Shelf::default(), Docks::default());
        let mut ends = Ends { call: self, source, target, landing, allowance, shelf, docks };
        // Receivers go first, since a distant sender waits for their grants.
        let mut lists = [(receives, false), (sends, true)].map(|(flows, sends)| {
            Vec::from_iter(flows.into_iter().map(|flow| (Route::choose(self, &flow, sends), flow)))
        });
        let first = own.start;
        loop {
            for flows in &mut lists {
                flows.retain(|(route, flow)| !flow.range.is_empty() || !route.is_idle());
            }
            if lists.iter().all(Vec::is_empty) {
                return self.copy(source, own.clone(), target, at + own.start - first).await;
            }
            let advance = || {
                // A team that has failed starts nothing more.
                self.team.history.check()?;
                let mut work = 0;
                for flows in lists.iter_mut().flat_map(|flows| flows.chunk_by_mut(|a, b| a.1.pe == b.1.pe)) {
                    let (route, flow) = &mut flows[0];
                    work += route.step(flow, &mut ends)?;
                }
                if work == 0 && !own.is_empty() {
                    let piece = take_front(&mut own, IDLE_COPY);
                    self.copy_now(source, &piece, target, at + piece.start - first)?;
                    self.comm.progress();
                    work = piece.len();
                }
                Ok((work > 0).then_some(work))
            };
            let work = self.until(advance).await?;
            self.pace(work).await;
        }
    }
}
