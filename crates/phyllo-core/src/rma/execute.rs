//! Executing a request on a part's memory. Every field is checked, since it may come from the wire.

use phyllo_kernels::column::Column;
use phyllo_kernels::element::Op;
use phyllo_kernels::fold::fold;
use phyllo_kernels::indices::Indices;
use phyllo_kernels::span::Span;
use phyllo_kernels::update::{self, BLOCK, Update};

use super::request::{ACCUMULATE, FOLD, GET, Header, INDEXED, MAX_DATA, PUT, corrupt};
use crate::{DType, Result};

/// Returns the reply.
pub fn execute(memory: Span<'_>, header: &Header, data: &[u8]) -> Result<Vec<u8>> {
    let dtype = DType::from_code(header.dtype.into())?;
    let (op, shape, word) = (Op::from_code(header.op.into(), dtype)?, header.shape, header.word.into());
    let (to_packed, range) = (shape.reversed().with_packed_target(), || memory.slice(shape.target.offset, shape.len));
    match header.action {
        PUT if shape.len == data.len() => to_packed.reversed().copy(data.into(), memory, word).map(|()| Vec::new()),
        GET if shape.len <= MAX_DATA => {
            let mut reply = vec![0u8; shape.len];
            to_packed.copy(*memory, Span::of(&mut reply), word).map(|()| reply)
        }
        ACCUMULATE if shape.len == data.len() => {
            update::accumulate(dtype, op, header.atomic != 0, range()?, data).map(|()| Vec::new())
        }
        INDEXED if shape.len <= MAX_DATA => indexed(memory, header, dtype, data),
        FOLD => Ok(fold(dtype, op, range()?)?.to_ne_bytes().to_vec()),
        _ => Err(corrupt()),
    }
}

fn indexed(memory: Span<'_>, header: &Header, dtype: DType, mut data: &[u8]) -> Result<Vec<u8>> {
    let (width, offset_type) = (dtype.width(), DType::from_code(header.offset_type.into())?);
    let count = header.shape.len / width;
    let offsets = data.split_off(..count * offset_type.width()).ok_or_else(corrupt)?;
    let mut column = |varies: u8, width: usize| {
        let (values, stride) = if varies == 0 { (1, 0) } else { (count, width) };
        data.split_off(..values * width).map(|bytes| Column::new(bytes, stride)).ok_or_else(corrupt)
    };
    let mut reply = vec![0u8; if header.fetch == 0 { 0 } else { count * width }];
    let update = Update {
        dtype,
        atomic: header.atomic != 0,
        tolerance: header.tolerance,
        ops: column(header.varies[0], 1)?,
        operands: column(header.varies[1], width)?,
        expected: column(header.varies[2], width)?,
        results: Span::of(&mut reply),
    };
    let (indices, mut wide) =
        (Indices { dtype: offset_type, begin: 0, len: (memory.len() / width) as u64 }, Vec::new());
    for (first, offsets) in (0..).step_by(BLOCK).zip(offsets.chunks(BLOCK * offset_type.width())) {
        indices.widen(offsets.into(), first, &mut wide)?;
        update::apply(&update.skip(first), wide.len(), |entry| (memory, wide[entry]))?;
    }
    Ok(reply)
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 5000, ..crate::seeded_cases() })]

        #[test]
        fn a_corrupt_request_never_panics_or_writes_outside_its_part(
            numbers in prop::array::uniform7(prop_oneof![4 => 0..9usize, 4 => 0..70usize, 1 => any::<usize>()]),
            (action, dtype, op, offset_type, word) in (0..7u8, 0..11u8, 0..16u8, 3..11u8, 0..10u8),
            (atomic, fetch, varies, fits) in (0..2u8, 0..2u8, prop::array::uniform3(0..2u8), any::<bool>()),
            mut data in prop::collection::vec(prop_oneof![6 => Just(0), 2 => 0..70u8, 1 => any::<u8>()], 0..80),
            cut in 0..400usize,
        ) {
            let shape = bytemuck::cast(numbers);
            let header = Header { shape, action, word, dtype, op, offset_type, atomic, fetch, varies, ..Header::zeroed() };
            data.truncate(if fits { header.shape.len } else { cut });
            let mut words = [u64::MAX / 3; 24];
            let result = execute(Span::of(&mut words[8..16]), &header, &data);
            prop_assert!(result.is_err() || action <= FOLD);
            prop_assert!(words[..8] == [u64::MAX / 3; 8] && words[16..] == words[..8]);
            prop_assert_eq!(Header::parse(&vec![0; cut]).is_ok(), cut >= size_of::<Header>());
        }
    }
}
