//! Operations on a range of elements, a piece of a part at a time.

use std::ops::Range;

use super::access::Access;
use super::frame::{self, Header, MAX_DATA, RANGE};
use super::tally::Tally;
use super::{Policy, Slice, plain};
use crate::{Result, bail};
use phyllo_kernels::element::Op;
use phyllo_kernels::span::Span;

/// Copying this many bytes costs about as much as reaching one element at random.
pub const BYTES_A_UNIT: usize = 32;

/// The caller's side of a transfer, with one element for each of the slice's.
#[derive(Clone, Copy)]
pub enum Local<'a> {
    /// The task's first buffer.
    Lent,
    Own(Span<'a>),
    /// As `Own`, in a collective that nothing races with.
    Unraced(Span<'a>),
    /// Operands that are worked out a piece at a time.
    Tallied(&'a Tally<'a>),
}

/// Visits a slice in pieces of at most `size` elements, each in one part. The parts take turns, which keeps
/// their owners busy together and the caller's side in the cache, unless each has a lock to be taken.
pub struct Pieces {
    size: u64,
    /// The parts with their offsets that are left, and whether each has been entered.
    left: std::collections::VecDeque<(usize, Range<u64>, bool)>,
}

impl Pieces {
    pub fn new(slice: &Slice, size: usize) -> Pieces {
        let parts = (0..slice.array.parts().len()).map(|part| (part, slice.within(part), false));
        Pieces { size: size as u64, left: parts.filter(|(_, offsets, _)| !offsets.is_empty()).collect() }
    }

    pub async fn next(&mut self, access: &mut Access<'_>) -> Result<Option<(usize, Range<u64>)>> {
        let Some((part, offsets, entered)) = self.left.pop_front() else { return Ok(None) };
        if access.goes_part_by_part() && !entered {
            access.leave();
            access.enter(part, (offsets.end - offsets.start).div_ceil(self.size) as usize).await?;
        }
        let middle = offsets.end.min(offsets.start + self.size);
        match (part, middle..offsets.end, true) {
            rest if rest.1.is_empty() => {}
            rest if access.goes_part_by_part() => self.left.push_front(rest),
            rest => self.left.push_back(rest),
        }
        Ok(Some((part, offsets.start..middle)))
    }
}

/// Gets (`Op::Load`) or puts (`Op::Store`) the task's first buffer.
pub async fn transfer(slice: Slice, op: Op) -> Result<()> {
    whole(&slice, op, Local::Lent).await
}

/// A transfer as an operation of its own.
pub async fn whole(slice: &Slice, op: Op, local: Local<'_>) -> Result<()> {
    let mut access = Access::new(slice, op != Op::Load)?;
    access.begin(true).await?;
    transfer_with(slice, &mut access, op, local).await?;
    access.finish().await
}

/// Any operation but a load takes its operands from `local`.
pub async fn transfer_with<'a>(slice: &'a Slice, access: &mut Access<'a>, op: Op, local: Local<'a>) -> Result<()> {
    let width = slice.dtype().width();
    let mut pieces = Pieces::new(slice, MAX_DATA / width);
    while let Some((part, offsets)) = pieces.next(access).await? {
        let (first, count) = (offsets.start, (offsets.end - offsets.start) as usize);
        let copies = matches!(op, Op::Load | Op::Store);
        access.spend(if copies { count * width / BYTES_A_UNIT } else { count / 2 }).await;
        let piece = Piece { slice, local, part, first, gets: op == Op::Load };
        if copies && let Some(memory) = access.in_place(part) {
            let shared = slice.array.policy == Policy::Atomic && !matches!(local, Local::Unraced(_));
            piece.copy(memory.slice(first as usize * width, count * width)?, shared)?;
            access.count_in_place(part, count);
            continue;
        }
        let mut header = Header { first, count: count as u32, op: op as u8, ..Header::new(&slice.array, part, RANGE) };
        // A table has an identity for each element that its batch left out, which must not undo another PE's update.
        header.atomic |= u8::from(!copies && slice.array.policy == Policy::Unsafe);
        let (sent, answered) = if piece.gets { (0, count * width) } else { (count * width, 0) };
        let mut frame = header.frame(sent);
        frame.resize(Header::BYTES + sent, 0);
        piece.copy(Span::of(&mut frame[Header::BYTES..]), false)?;
        let receiver = move |mut answer: Vec<u8>| match answer.len() {
            bytes if bytes != answered => Err(frame::corrupt()),
            0 => Ok(()),
            _ => piece.copy(Span::of(&mut answer), false),
        };
        access.perform(part, frame, Box::new(receiver)).await?;
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct Piece<'a> {
    slice: &'a Slice,
    local: Local<'a>,
    part: usize,
    first: u64,
    gets: bool,
}

impl Piece<'_> {
    /// Copies between the piece's elements, side by side in `packed`, and their places on the caller's side.
    fn copy(&self, packed: Span<'_>, whole_elements: bool) -> Result<()> {
        if let Local::Tallied(tally) = self.local {
            return tally.write_sums(self.part, self.first, packed);
        }
        let (slice, width) = (self.slice, self.slice.dtype().width());
        slice.comm.with_buffers(|[lent, ..]| {
            let local = if let Local::Own(span) | Local::Unraced(span) = self.local { span } else { lent };
            if local.len() as u64 != slice.len * width as u64 {
                bail!(Tensor, "a typed array was detached or resized while a transfer was using it");
            }
            for (done, run) in slice.array.layout.runs(self.part, self.first, packed.len() / width) {
                let (start, len) = ((run.index - slice.begin) as usize * width, run.len as usize);
                let spread = (local.slice(start, local.len() - start)?, run.stride as usize);
                let packed = (packed.slice(done * width, len * width)?, 1);
                let (from, to) = if self.gets { (packed, spread) } else { (spread, packed) };
                plain::copy(width, whole_elements, from, to, len)?;
            }
            Ok(())
        })
    }
}
