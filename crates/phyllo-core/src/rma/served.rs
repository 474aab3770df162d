//! Region operations as requests that the owner's native side carries out, for what RMA does badly
//! (small strided blocks) or not at all (atomics that a provider lacks).

use std::collections::VecDeque;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable, bytes_of};

use super::{Direction, Shape};
use crate::comm::Comm;
use crate::comm::{Replies, Service};
use crate::memory::heap::{BlockId, Heap};
use crate::memory::host::Host;
use crate::memory::window::Part;
use crate::ports;
use crate::transport::{MAX_BODY, Tag};
use crate::{DType, Error, Kind, Result};
use phyllo_kernels::element::{Atomic, Op};
use phyllo_kernels::span::Span;

const PUT: u32 = 0;
const GET: u32 = 1;
const ATOMIC: u32 = 2;
const REQUESTS_IN_FLIGHT: usize = 8;

/// A put's data follows it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Request {
    block: BlockId,
    shape: Shape,
    operand: u64,
    expected: u64,
    action: u32,
    dtype: u16,
    op: u16,
}

pub async fn transfer(comm: &Comm, direction: Direction, part: Part, shape: Shape) -> Result<()> {
    let action = if direction == Direction::Put { PUT } else { GET };
    let mut pieces = shape.pieces(MAX_BODY - size_of::<Request>());
    let mut in_flight = VecDeque::new();
    loop {
        for shape in pieces.by_ref().take(REQUESTS_IN_FLIGHT - in_flight.len()) {
            let mut frame = bytes_of(&Request { block: part.block(), shape, action, ..Request::zeroed() }).to_vec();
            if action == PUT {
                frame.resize(frame.len() + shape.bytes(), 0);
                let data = Span::of(&mut frame[size_of::<Request>()..]);
                comm.with_buffers(|[source, ..]| shape.copy((source, shape.local), (data, shape.packed())))?;
            }
            in_flight.push_back((comm.request(part.pe, ports::RMA, &frame)?.1, shape));
        }
        let Some((reply, shape)) = in_flight.pop_front() else { return Ok(()) };
        let mut data = comm.receive(reply).await?;
        if action == GET {
            let data = Span::of(&mut data);
            comm.with_buffers(|[target, ..]| shape.copy((data, shape.packed()), (target, shape.local)))?;
        }
    }
}

pub async fn atomic(comm: &Comm, part: Part, offset: usize, atomic: Atomic) -> Result<u64> {
    let Atomic { dtype, op, operand, expected } = atomic;
    let (dtype, op, mut shape) = (dtype as u16, op as u16, Shape::zeroed());
    shape.remote.offset = offset;
    let request = Request { block: part.block(), shape, operand, expected, action: ATOMIC, dtype, op };
    let answer = comm.receive(comm.request(part.pe, ports::RMA, bytes_of(&request))?.1).await?;
    bytemuck::try_pod_read_unaligned(&answer).map_err(|_| corrupt(part.pe))
}

pub struct RegionService {
    heap: Arc<Heap>,
    host: Arc<Host>,
}

impl RegionService {
    pub fn new(heap: Arc<Heap>, host: Arc<Host>) -> Self {
        RegionService { heap, host }
    }
}

impl Service for RegionService {
    fn serve(&mut self, source: u32, tag: Tag, body: &[u8], replies: &mut Replies) -> Result<()> {
        match carry_out(&self.heap, source, body)? {
            Some(answer) => replies.answer(source, tag, answer),
            None => replies.refuse(source, tag),
        }
        self.host.own().nudge();
        Ok(())
    }
}

/// None if the block has been freed.
fn carry_out(heap: &Heap, source: u32, body: &[u8]) -> Result<Option<Vec<u8>>> {
    let (request, data) = body.split_at_checked(size_of::<Request>()).ok_or_else(|| corrupt(source))?;
    let Request { block, shape, operand, expected, action, dtype, op } = bytemuck::pod_read_unaligned(request);
    let Some(block) = heap.block(block) else { return Ok(None) };
    shape.check(shape.remote, block.span().len())?;
    match action {
        PUT if shape.bytes() == data.len() => {
            let mut data = data.to_vec();
            shape.copy((Span::of(&mut data), shape.packed()), (block.span(), shape.remote))?;
            Ok(Some(Vec::new()))
        }
        GET if shape.bytes() <= MAX_BODY => {
            let mut data = vec![0u8; shape.bytes()];
            shape.copy((block.span(), shape.remote), (Span::of(&mut data), shape.packed()))?;
            Ok(Some(data))
        }
        ATOMIC => {
            let dtype = DType::from_code(dtype.into())?;
            let atomic = Atomic { dtype, op: Op::from_code(op.into(), dtype)?, operand, expected };
            Ok(Some(atomic.apply(block.span(), shape.remote.offset)?.to_ne_bytes().to_vec()))
        }
        _ => Err(corrupt(source)),
    }
}

fn corrupt(pe: u32) -> Error {
    Error::new(Kind::Communication, format!("PE {pe} sent a corrupt frame about a region")).blaming([pe])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::memory::heap::HeapSettings;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_corrupt_request_never_writes_outside_its_block(
            words in prop::array::uniform8(prop_oneof![4 => 0..40u64, 1 => any::<u64>()]),
            (action, dtype, op, data) in (0..4u32, 0..12u16, 0..17u16, 0..64usize),
            cut in 0..200usize,
        ) {
            let heap = Heap::alone(0, HeapSettings { size: 0, fixed: false });
            let block = heap.allocate(64).unwrap();
            let shape: Shape = bytemuck::cast_slice(&words[..6])[0];
            let request = Request { block: block.id(), shape, operand: words[6], expected: words[7], action, dtype, op };
            let mut frame = [bytes_of(&request), &vec![0xff; data]].concat();
            frame.truncate(cut);
            let result = carry_out(&heap, 1, &frame);
            prop_assert!(result.is_err() || cut >= size_of::<Request>());
            let beyond = heap.mapping().span().slice(block.offset() + 64, 4000).unwrap();
            prop_assert!(beyond.to_vec() == vec![0; 4000]);
        }
    }
}
