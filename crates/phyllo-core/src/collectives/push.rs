//! Large flows over the fabric. The receiver grants registered memory for each piece, and the sender writes to it by
//! RMA. The write signals its own arrival where the provider lets it; elsewhere a frame follows once it is confirmed.
//!
//! A step gives None if the receiver is past its limit on locked memory, and the flow must go as frames instead.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use phyllo_fabric::{Registration, Window};

use super::Call;
use super::berth::{Grant, Standing};
use super::header::{Stream, corrupt};
use super::memory::take_front;
use super::transfer::{Ends, Flow, Landing};
use crate::Result;
use crate::memory::heap::Block;
use crate::transport::ofi::{Fabric, PIECE_BYTES, Ticket, Work, span_of};

/// Pieces that a transfer may have granted, and that it may be writing.
const DOCKS: usize = 4;

/// The registered scratch that pieces arrive in, with a dock for each.
pub struct Harbour(Arc<Block>, Window);

#[derive(Default)]
pub struct Docks {
    granted: [bool; DOCKS],
    writing: usize,
    /// Only one flow copies a piece ahead of its grant, which bounds the buffers.
    has_staged: bool,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct GrantFrame {
    /// Missing if the receiver has no memory to grant.
    grant: Grant,
    standing: Standing,
}

struct Awaited {
    range: Range<usize>,
    grant: Grant,
    /// What it is written to, unless that is the target.
    via: Option<Arc<Block>>,
    /// The dock that it counts against, unless its grant is a standing one.
    dock: Option<usize>,
}

/// The receiver's end.
#[derive(Default)]
pub struct Grants(VecDeque<Awaited>);

impl Grants {
    pub fn is_idle(&self) -> bool {
        self.0.is_empty()
    }

    pub fn step(&mut self, flow: &mut Flow, ends: &mut Ends<'_>) -> Result<Option<usize>> {
        let (call, mut work) = (ends.call, 0);
        if let Some(Awaited { range, grant, via, dock }) = self.0.front()
            && call.has_arrived(flow.pe, grant.signal)?
        {
            if let Some(block) = via {
                let piece = block.span().slice(grant.offset as usize, range.len())?;
                // No other piece comes to a berth's place in this step, so the result can go on from there.
                if dock.is_none()
                    && call.echo.is_wanted()
                    && let Some((reduction, own_is_left)) = ends.landing.reduction()
                {
                    call.with(ends.target, range, |own| {
                        let (left, right) = if own_is_left { (own, piece) } else { (piece, own) };
                        reduction.combine_twice([own, piece], left, right)
                    })?;
                    call.echo.keep(range, block, grant.offset as usize);
                } else {
                    piece.with_bytes(|bytes| ends.land(range.start, bytes))?;
                }
            }
            dock.iter().for_each(|&dock| ends.docks.granted[dock] = false);
            work += range.len();
            self.0.pop_front();
        }
        if flow.range.is_empty() {
            return Ok(Some(work));
        }
        let range = take_front(&mut flow.range.clone(), piece_bytes(call.comm.queues().fabric()?));
        let piece = if let Some((grant, block)) = call.standing_from(flow.pe) {
            Awaited { range, grant, via: Some(block), dock: None }
        } else if let Some(dock) = ends.docks.granted.iter().position(|&granted| !granted) {
            // Frames can take over only from a flow that has nothing under way.
            if !self.is_idle() && call.harbour()?.is_none() {
                return Ok(Some(work));
            }
            let Some(piece) = grant_dock(flow.pe, range, dock, ends)? else { return Ok(None) };
            piece
        } else {
            return Ok(Some(work));
        };
        flow.range.start = piece.range.end;
        self.0.push_back(piece);
        Ok(Some(work + 1))
    }
}

/// None, which the sender learns too, if there is no memory to grant.
fn grant_dock(pe: u32, range: Range<usize>, dock: usize, ends: &mut Ends<'_>) -> Result<Option<Awaited>> {
    let call = ends.call;
    let post = |frame: GrantFrame| call.post(pe, Stream::Grants, bytemuck::bytes_of(&frame));
    let Some(Harbour(harbour, window)) = call.harbour()? else { return post(GrantFrame::default()).map(|()| None) };
    let direct = match (ends.landing, ends.target.in_block(range.start)) {
        (Landing::Copy, Some((block, offset))) => call.expose(block)?.map(|window| Grant::new(window, offset)),
        _ => None,
    };
    let grant = direct.unwrap_or_else(|| Grant::new(*window, dock * PIECE_BYTES));
    post(GrantFrame { grant, standing: call.open_berth(pe)? })?;
    ends.docks.granted[dock] = true;
    Ok(Some(Awaited { range, grant, via: direct.is_none().then(|| harbour.clone()), dock: Some(dock) }))
}

/// The sender's end.
#[derive(Default)]
pub struct Pushes {
    /// The first piece, copied while its grant is on the way.
    staged: Option<(Registration, Range<usize>)>,
    writes: VecDeque<Ticket>,
    refused: bool,
}

impl Pushes {
    pub fn is_idle(&self) -> bool {
        self.writes.is_empty()
    }

    pub fn step(&mut self, flow: &mut Flow, ends: &mut Ends<'_>) -> Result<Option<usize>> {
        let call = ends.call;
        if self.writes.front().is_some_and(|ticket| ticket.get().is_some()) {
            self.writes.pop_front();
            ends.docks.writing -= 1;
            if !call.comm.queues().fabric()?.has_signals() {
                call.post(flow.pe, Stream::Arrivals, &[])?;
            }
            return Ok(Some(1));
        }
        if self.refused {
            return Ok((!self.is_idle()).then_some(0));
        }
        if flow.range.is_empty() || ends.docks.writing == DOCKS {
            return Ok(Some(0));
        }
        let mut queues = call.comm.queues();
        let piece = take_front(&mut flow.range.clone(), piece_bytes(queues.fabric()?));
        if !std::mem::replace(&mut ends.docks.has_staged, true) {
            // If this fails, the receiver may yet ask for frames.
            self.staged = stage(queues.fabric()?, ends, &piece).ok();
        }
        if !queues.fabric()?.has_room(flow.pe) {
            return Ok(Some(0));
        }
        let grant = match call.standing_to(flow.pe) {
            Some(grant) => grant,
            None => {
                let Some(frame) = queues.mailbox.take(flow.pe, call.team.tag(Stream::Grants)) else {
                    return Ok(Some(0));
                };
                let frame: GrantFrame = bytemuck::try_pod_read_unaligned(&frame).map_err(|_| corrupt(flow.pe))?;
                call.learn_berth(flow.pe, frame.standing);
                frame.grant
            }
        };
        let (Some(window), Grant { offset, signal, .. }) = (grant.window(), grant) else {
            self.refused = true;
            return Ok(Some(1));
        };
        let write = |fabric: &mut Fabric| {
            let (memory, range) = self.staged.take().map_or_else(|| stage(fabric, ends, &piece), Ok)?;
            Ok(match fabric.has_signals() {
                true => Work::Signal(window, offset, memory, range, signal),
                false => Work::Write(window, offset, memory, range),
            })
        };
        // There was room, so only a world that has failed refuses, and that ends the task.
        if let Some(ticket) = queues.start_on_fabric(flow.pe, write)? {
            self.writes.push_back(ticket);
            ends.docks.writing += 1;
            flow.range.start = piece.end;
        }
        Ok(Some(2 * piece.len()))
    }
}

fn piece_bytes(fabric: &Fabric) -> usize {
    PIECE_BYTES.min(fabric.max_transfer)
}

/// Registered memory that holds a piece of the source: its own, or else a copy.
fn stage(fabric: &mut Fabric, ends: &Ends<'_>, piece: &Range<usize>) -> Result<(Registration, Range<usize>)> {
    let echo = ends.call.echo.of(piece);
    if let Some((block, offset)) =
        echo.as_ref().map_or(ends.source.in_block(piece.start), |(block, at)| Some((block, *at)))
        && let Some(pinned) = fabric.pin(block)
    {
        return Ok((pinned, offset..offset + piece.len()));
    }
    let buffer = fabric.buffer(piece.len())?;
    ends.call.with(ends.source, piece, |bytes| span_of(&buffer).copy_from(bytes))?;
    Ok((buffer, 0..piece.len()))
}

impl Call {
    fn harbour(&self) -> Result<Option<&Harbour>> {
        if self.harbour.get().is_none() {
            let block = self.scratch(DOCKS * PIECE_BYTES)?;
            let window = self.expose(&block)?;
            self.harbour.get_or_init(|| window.map(|window| Harbour(block, window)));
        }
        Ok(self.harbour.get().and_then(Option::as_ref))
    }

    /// None past the limit on locked memory.
    pub(super) fn expose(&self, block: &Block) -> Result<Option<Window>> {
        Ok(self.comm.queues().fabric()?.expose(block).ok())
    }

    fn has_arrived(&self, pe: u32, signal: u64) -> Result<bool> {
        let mut queues = self.comm.queues();
        Ok(queues.fabric()?.take_signal(signal) || queues.mailbox.take(pe, self.team.tag(Stream::Arrivals)).is_some())
    }
}
