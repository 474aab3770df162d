//! What one PE asks of another's part, and how that is carried out.

use bytemuck::{Pod, Zeroable};

use super::column::Column;
use super::indices::Indices;
use super::kernel::{self, BLOCK, Update};
use super::{Array, Policy, plain, reduce};
use crate::memory::heap::BlockId;
use crate::transport::MAX_BODY;
use crate::{DType, Error, Kind, Result};
use phyllo_kernels::element::Op;
use phyllo_kernels::span::Span;

/// Offsets follow the header, then the operations, the operands and the expected values.
pub const BATCH: u8 = 0;
/// `op` on `count` elements from `first`. The operands follow, unless it is a load.
pub const RANGE: u8 = 1;
/// Folds `count` elements from `first` with `op`.
pub const REDUCE: u8 = 2;
/// Answered when the lock is granted.
pub const LOCK: u8 = 3;
/// Ends or withdraws the lock request that `first` numbers. It gets no answer.
pub const UNLOCK: u8 = 4;

pub const UNLOCKED: u8 = 0;
pub const SHARED: u8 = 1;
pub const EXCLUSIVE: u8 = 2;

/// The bytes that may follow a header, with room for three columns of one value.
pub const MAX_DATA: usize = MAX_BODY - 128;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    pub block: BlockId,
    pub first: u64,
    pub tolerance: f64,
    pub count: u32,
    pub action: u8,
    /// How the frame holds the part's lock while it is carried out.
    pub lock: u8,
    pub dtype: u8,
    pub op: u8,
    pub atomic: u8,
    /// 1 if a batch wants the previous values.
    pub fetch: u8,
    /// The type of a batch's offsets.
    pub offsets: u8,
    /// For each column of a batch, 1 if it has a value for each entry, and 0 if one for all.
    pub each: [u8; 3],
    pub unused: [u8; 2],
}

impl Header {
    pub const BYTES: usize = size_of::<Header>();

    pub fn new(array: &Array, part: usize, action: u8) -> Header {
        let (block, atomic) = (array.parts()[part].block(), u8::from(array.policy == Policy::Atomic));
        Header { block, action, atomic, dtype: array.dtype as u8, tolerance: -1.0, ..Header::zeroed() }
    }

    /// The start of a frame, with room for what follows.
    pub fn frame(&self, data: usize) -> Vec<u8> {
        let mut frame = Vec::with_capacity(Header::BYTES + data);
        frame.extend_from_slice(bytemuck::bytes_of(self));
        frame
    }

    pub fn parse(frame: &[u8]) -> Result<(Header, &[u8])> {
        let (header, data) = frame.split_at_checked(Header::BYTES).ok_or_else(corrupt)?;
        Ok((bytemuck::pod_read_unaligned(header), data))
    }
}

pub fn corrupt() -> Error {
    Error::new(Kind::Communication, "a frame about an array is corrupt")
}

/// Carries out a batch, range or reduction on a part, and returns the answer.
pub fn carry_out(memory: Span<'_>, frame: &[u8]) -> Result<Vec<u8>> {
    let (header, data) = Header::parse(frame)?;
    let dtype = DType::from_code(header.dtype.into())?;
    let (op, width, count) = (Op::from_code(header.op.into(), dtype)?, dtype.width(), header.count as usize);
    let range = || memory.slice((header.first as usize).saturating_mul(width), count * width);
    match header.action {
        BATCH if count * width <= MAX_BODY => batch(memory, &header, dtype, data),
        RANGE if op == Op::Load && count * width <= MAX_BODY => {
            let mut answer = vec![0u8; count * width];
            plain::copy(width, header.atomic != 0, (range()?, 1), (Span::of(&mut answer), 1), count)?;
            Ok(answer)
        }
        RANGE if data.len() == count * width => {
            let (range, code) = (range()?, [header.op]);
            if op == Op::Store && (header.atomic == 0 || width == 1) {
                return range.write(0, data).map(|()| Vec::new());
            }
            if op == Op::Add && header.atomic != 0 && !dtype.is_float() {
                return kernel::add_in_a_row(range, width, data).map(|()| Vec::new());
            }
            let update = update(&header, dtype, [Column::of(&code, 0), Column::of(data, width), Column::ZEROS]);
            for first in (0..count).step_by(BLOCK) {
                kernel::apply(&update.skip(first), BLOCK.min(count - first), |entry| (range, (first + entry) as u64))?;
            }
            Ok(Vec::new())
        }
        REDUCE => Ok(reduce::fold(dtype, op, range()?)?.to_ne_bytes().to_vec()),
        _ => Err(corrupt()),
    }
}

fn update<'a>(header: &Header, dtype: DType, [ops, operands, expected]: [Column<'a>; 3]) -> Update<'a> {
    let (atomic, tolerance) = (header.atomic != 0, header.tolerance);
    Update { dtype, atomic, tolerance, ops, operands, expected, results: Span::EMPTY }
}

fn batch(memory: Span<'_>, header: &Header, dtype: DType, mut data: &[u8]) -> Result<Vec<u8>> {
    let (width, count) = (dtype.width(), header.count as usize);
    let indices =
        Indices { dtype: DType::from_code(header.offsets.into())?, begin: 0, len: (memory.len() / width) as u64 };
    let offsets = data.split_off(..count * indices.dtype.width()).ok_or_else(corrupt)?;
    let mut column = |each: u8, width: usize| {
        let (values, stride) = if each == 0 { (1, 0) } else { (count, width) };
        data.split_off(..values * width).map(|bytes| Column::of(bytes, stride)).ok_or_else(corrupt)
    };
    let columns = [column(header.each[0], 1)?, column(header.each[1], width)?, column(header.each[2], width)?];
    let mut answer = vec![0u8; if header.fetch == 0 { 0 } else { count * width }];
    let update = Update { results: Span::of(&mut answer), ..update(header, dtype, columns) };
    let mut wide = Vec::new();
    for (first, offsets) in (0..).step_by(BLOCK).zip(offsets.chunks(BLOCK * indices.dtype.width())) {
        indices.widen(offsets, first, &mut wide)?;
        kernel::apply(&update.skip(first), wide.len(), |entry| (memory, wide[entry]))?;
    }
    Ok(answer)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 4000, ..crate::seeded_cases() })]

        #[test]
        fn a_corrupt_frame_never_panics_or_writes_outside_its_part(
            (first, count) in (prop_oneof![4 => 0..70u64, 1 => any::<u64>()], prop_oneof![4 => 0..5u32, 1 => any::<u32>()]),
            (action, dtype, op, offsets) in (0..4u8, 0..11u8, 0..16u8, 3..11u8),
            (atomic, fetch, each) in (0..2u8, 0..2u8, prop::array::uniform3(0..2u8)),
            data in prop::collection::vec(prop_oneof![6 => Just(0), 2 => 0..70u8, 1 => any::<u8>()], 0..80),
        ) {
            let header = Header { first, count, action, dtype, op, offsets, atomic, fetch, each, ..Header::zeroed() };
            let mut words = [u64::MAX / 3; 24];
            let result = carry_out(Span::of(&mut words[8..16]), &[header.frame(0), data].concat());
            prop_assert!(result.is_err() || action <= REDUCE);
            prop_assert!(words[..8] == [u64::MAX / 3; 8] && words[16..] == words[..8]);
        }
    }
}
