//! Distributed arrays. An operation names a range of one, and returns its task's number, or 0 if it is done.

use napi::bindgen_prelude::*;
use napi_derive::napi;
use phyllo_core::comm::WaitMode;
use phyllo_core::containers::array::{self, Array, ArrayKind, Batch, Calls, Layout, Slice};
use phyllo_core::rma::Direction;
use phyllo_core::world::World;
use phyllo_core::{DType, algorithms};
use phyllo_kernels::element::Op;

use crate::elements::{Elements, lend};
use crate::exchange::registers;
use crate::memory::size;
use crate::world::with_world;

fn spawn<const N: usize, Task: Future<Output = phyllo_core::Result<()>> + 'static>(
    (array, begin, length): (i64, i64, i64),
    buffers: [Option<&Elements>; N],
    task: impl FnOnce(Slice, &World) -> phyllo_core::Result<Task>,
) -> Result<f64> {
    with_world(|world| {
        let array = world.arrays.get(array as u64)?;
        let slice = Slice::new(world.comm.clone(), array, size(begin) as u64, size(length) as u64)?;
        Ok(world.executor.spawn(task(slice, world)?, WaitMode::NoWait, lend(buffers))? as f64)
    })
}

/// The lengths of an array's parts. Here and below, a block size of 0 lays the parts end to end.
#[napi]
pub fn array_part_lengths(length: i64, parts: u32, block_size: i64) -> Vec<f64> {
    let (length, block_size) = (length.clamp(0, 1 << 53) as u64, block_size.clamp(0, 1 << 53) as u64);
    Layout::part_lengths(length, parts.into(), block_size).map(|length| length as f64).collect()
}

/// Returns the number of an array over a connected window.
#[napi]
pub fn array_create(window: i64, dtype: u32, kind: u32, block_size: i64) -> Result<f64> {
    with_world(|world| {
        let (window, dtype, kind) =
            (world.windows.get(window as u64)?, DType::from_code(dtype)?, ArrayKind::from_code(kind)?);
        Ok(world.arrays.insert(Array::new(&world.comm, window, dtype, kind, size(block_size) as u64)?) as f64)
    })
}

#[napi]
pub fn array_free(array: i64) -> Result<()> {
    with_world(|world| {
        world.arrays.remove(array as u64);
        Ok(())
    })
}

/// The bytes of other PEs' mapped parts that the array's operations have reached since the last call.
#[napi]
pub fn array_take_mapped_bytes(array: i64) -> Result<f64> {
    with_world(|world| Ok(world.arrays.get(array as u64)?.storage.mapped_bytes.take() as f64))
}

/// One operation at many indices. A negative tolerance asks a compare-exchange for equal bits.
#[napi(ts_args_type = "array: number, begin: number, length: number, op: number, tolerance: number, \
    indices: ArrayBufferView, operands?: ArrayBufferView, expected?: ArrayBufferView, results?: ArrayBufferView")]
#[allow(clippy::too_many_arguments, reason = "an object would cost more to pass")]
pub fn array_batch(
    array: i64,
    begin: i64,
    length: i64,
    op: u32,
    tolerance: f64,
    indices: Elements,
    operands: Option<Elements>,
    expected: Option<Elements>,
    results: Option<Elements>,
) -> Result<f64> {
    spawn(
        (array, begin, length),
        [Some(&indices), operands.as_ref(), expected.as_ref(), results.as_ref()],
        |slice, _| {
            let calls = Calls::One { op: Op::from_code(op, slice.dtype())?, tolerance };
            let count = indices.span().len() / indices.dtype.width();
            Ok(array::batch(slice, Batch { calls, count, index_type: indices.dtype }))
        },
    )
}

/// The first `count` scalar calls of a batch buffer, with indices into the whole array.
#[napi(ts_args_type = "array: number, length: number, count: number, oneRun: boolean, \
    indices: ArrayBufferView, operands: ArrayBufferView, ops: Uint8Array, results?: ArrayBufferView")]
#[allow(clippy::too_many_arguments, reason = "an object would cost more to pass")]
pub fn array_scalar_batch(
    array: i64,
    length: i64,
    count: u32,
    one_run: bool,
    indices: Elements,
    operands: Elements,
    ops: Elements,
    results: Option<Elements>,
) -> Result<f64> {
    let batch = Batch { calls: Calls::Scalars { one_run }, count: count as usize, index_type: indices.dtype };
    let buffers = [Some(&indices), Some(&operands), Some(&ops), results.as_ref()];
    spawn((array, 0, length), buffers, |slice, _| Ok(array::batch(slice, batch)))
}

#[napi(ts_args_type = "array: number, begin: number, length: number, put: boolean, local: ArrayBufferView")]
pub fn array_transfer(array: i64, begin: i64, length: i64, put: bool, local: Elements) -> Result<f64> {
    let direction = if put { Direction::Put } else { Direction::Get };
    spawn((array, begin, length), [Some(&local)], |slice, _| Ok(array::transfer_lent(slice, direction)))
}

/// Leaves an i128 in the first two registers, or an f64 in the first.
#[napi]
pub fn array_reduce(array: i64, begin: i64, length: i64, op: u32) -> Result<f64> {
    spawn((array, begin, length), [], |slice, _| {
        let op = Op::from_code(op, slice.dtype())?;
        Ok(async move {
            let total = array::reduce(slice, op).await?.unwrap_or_default();
            registers()[0].set(total as u64);
            registers()[1].set((total >> 64) as u64);
            Ok(())
        })
    })
}

#[napi]
pub fn array_lock(array: i64, writes: bool) -> Result<f64> {
    spawn((array, 0, 0), [], |slice, _| Ok(array::lock(slice, writes)))
}

#[napi]
pub fn array_unlock(array: i64) -> Result<()> {
    with_world(|world| world.arrays.get(array as u64).map(|array| array::unlock(&world.comm, &array)))
}

/// A step of a collective on the array's team.
#[napi]
pub fn array_scan(array: i64, begin: i64, length: i64, team: i64, op: u32, mean: bool) -> Result<f64> {
    spawn((array, begin, length), [], |slice, world| {
        let (team, op) = (world.teams.get(team as u64)?, Op::from_code(op, slice.dtype())?);
        Ok(async move { algorithms::scan(slice, &team, op, mean).await })
    })
}

/// A step of a collective on the array's team.
#[napi]
pub fn array_sort(array: i64, begin: i64, length: i64, team: i64) -> Result<f64> {
    spawn((array, begin, length), [], |slice, world| {
        let team = world.teams.get(team as u64)?;
        Ok(async move { algorithms::sort(slice, &team).await })
    })
}
