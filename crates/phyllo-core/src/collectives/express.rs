//! The barrier's waves, and an allreduce that fits in one cache line. They send what `header` would, but allocate
//! nothing, and become a task only if a peer keeps them waiting.

use std::rc::Rc;

use super::Team;
use super::header::{HEADER, Outcome, Stream, corrupt};
use super::memory::{DATA, shrunk};
use super::registers::Registers;
use super::signature::{SCALAR, Signature};
use super::tree::Level;
use crate::Result;
use crate::comm::Queues;
use crate::comm::{Buffers, Comm, Executor, WaitMode};
use crate::transport::{MAX_BODY, VirtualChannel};
use phyllo_kernels::reduce::Reduction;
use phyllo_kernels::span::Span;

/// The most data that shares a line with the frame's header and the collective's.
pub const MOST_BYTES: usize = 32;

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Message {
    signature: Signature,
    data: [u8; MOST_BYTES],
}

struct Express {
    message: Message,
    bytes: usize,
    reduction: Reduction,
    level: usize,
    posted: bool,
    /// Whether the next frame is the rest of a long message, from a member that called something else.
    skipping: bool,
}

#[inline]
pub fn start(
    comm: &Rc<Comm>,
    executor: &Executor,
    registers: Registers<'_>,
    team: Rc<Team>,
    signature: Signature,
    buffers: &Buffers<'_>,
) -> Result<u64> {
    let (bytes, reduction) = (signature.bytes()?, signature.reduction()?);
    let mut message = Message { signature, data: [0; MOST_BYTES] };
    if signature.has(SCALAR) {
        message.data = bytemuck::cast([registers.scalars(), [0; 2]]);
    } else {
        buffers[DATA].read(0, &mut message.data[..bytes]).map_err(shrunk)?;
    }
    let mut express = Express { message, bytes, reduction, level: 0, posted: false, skipping: false };
    if comm.try_inline(team.by_rank.is_one_island(), |queues| express.advance(&team, queues))? {
        return express.finish(registers, &team, buffers).map(|()| 0);
    }
    continue_as_task(comm, executor, team, express, buffers)
}

#[inline(never)]
fn continue_as_task(
    comm: &Rc<Comm>,
    executor: &Executor,
    team: Rc<Team>,
    mut express: Express,
    buffers: &Buffers<'_>,
) -> Result<u64> {
    let owner = comm.clone();
    let rest = async move {
        let advance = || {
            if express.advance(&team, &mut owner.queues())? {
                return Ok(Some(()));
            }
            team.history.check().map(|()| None)
        };
        owner.until_delivered(team.context, advance).await?;
        owner.with_buffers(|buffers| express.finish(Registers::of(&owner), &team, &buffers))
    };
    executor.spawn(rest, WaitMode::Spin, *buffers)
}

impl Express {
    /// True once the top of the tree is reached.
    #[inline]
    fn advance(&mut self, team: &Team, queues: &mut Queues) -> Result<bool> {
        let tag = team.tag(Stream::Messages);
        while let Some(level) = team.by_rank.levels.get(self.level) {
            if !std::mem::replace(&mut self.posted, true) {
                level.to.iter().try_for_each(|&pe| {
                    queues.send(pe, VirtualChannel::Native, tag, bytemuck::bytes_of(&self.message))
                })?;
            }
            match queues.take_with(level.from, tag, |frame| self.absorb(level, frame)) {
                Some(absorbed) => absorbed?,
                None => return Ok(false),
            }
            if !self.skipping {
                (self.level, self.posted) = (self.level + 1, false);
            }
        }
        Ok(true)
    }

    #[inline]
    fn absorb(&mut self, level: &Level, frame: &[u8]) -> Result<()> {
        if std::mem::replace(&mut self.skipping, frame.len() == MAX_BODY) {
            return Ok(());
        }
        let header = frame.get(..HEADER).ok_or_else(|| corrupt(level.from))?;
        self.message.signature = self.message.signature.merge(bytemuck::pod_read_unaligned(header));
        if self.message.signature.is_faulty() {
            return Ok(());
        }
        let theirs = frame.get(HEADER..HEADER + self.bytes).ok_or_else(|| corrupt(level.from))?;
        self.reduction.absorb(Span::of(&mut self.message.data[..self.bytes]), theirs, level.is_left())
    }

    #[inline]
    fn finish(&mut self, registers: Registers<'_>, team: &Team, buffers: &Buffers<'_>) -> Result<()> {
        let Message { signature, data } = &mut self.message;
        let outcome = if signature.is_faulty() { Outcome::Refused } else { Outcome::Done };
        if outcome == Outcome::Done {
            self.reduction.conclude(Span::of(&mut data[..self.bytes]), team.pes.len())?;
            if signature.has(SCALAR) {
                registers.set_scalars(bytemuck::cast::<_, [[u64; 2]; 2]>(*data)[0]);
            } else {
                buffers[DATA].write(0, &data[..self.bytes]).map_err(shrunk)?;
            }
        }
        team.history.end_step();
        registers.set_outcome(outcome);
        Ok(())
    }
}
