//! Distributed arrays. An operation names a range of one, and returns its task's number, or 0 if it is done.

use napi::bindgen_prelude::*;
use napi_derive::napi;
use phyllo_core::DType;
use phyllo_core::comm::WaitMode;
use phyllo_core::containers::array::{self, Array, Batch, Calls, Policy, Scan, Slice};
use phyllo_kernels::element::Op;

use crate::elements::{Elements, lend};
use crate::memory::size;
use crate::world::with_world;

fn spawn<const N: usize, Task: Future<Output = phyllo_core::Result<()>> + 'static>(
    (array, begin, length): (i64, i64, i64),
    buffers: [Option<&Elements>; N],
    task: impl FnOnce(Slice) -> phyllo_core::Result<Task>,
) -> Result<f64> {
    with_world(|world| {
        let array = world.arrays.get(array as u64)?;
        let slice = Slice::new(world.comm.clone(), array, size(begin) as u64, size(length) as u64)?;
        Ok(world.executor.spawn(task(slice)?, WaitMode::NoWait, lend(buffers))? as f64)
    })
}

/// Returns the number of an array over a connected window. A block size of 0 lays the parts end to end.
#[napi]
pub fn array_create(window: i64, dtype: u32, kind: u32, block_size: i64) -> Result<f64> {
    with_world(|world| {
        let (window, dtype) = (world.windows.get(window as u64)?, DType::from_code(dtype)?);
        Ok(world.arrays.insert(Array::new(window, dtype, Policy::from_code(kind)?, size(block_size) as u64)?) as f64)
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
pub fn array_take_moved(array: i64) -> Result<f64> {
    with_world(|world| Ok(world.arrays.get(array as u64)?.moved.take() as f64))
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
    spawn((array, begin, length), [Some(&indices), operands.as_ref(), expected.as_ref(), results.as_ref()], |slice| {
        let calls = Calls::One { op: Op::from_code(op, slice.dtype())?, tolerance };
        let count = indices.bytes().len() / indices.dtype.width();
        Ok(array::batch(slice, Batch { calls, count, index_type: indices.dtype }))
    })
}

/// The first `count` staged scalar calls, with indices into the whole array.
#[napi(ts_args_type = "array: number, length: number, count: number, alike: boolean, \
    indices: ArrayBufferView, operands: ArrayBufferView, ops: Uint8Array, results?: ArrayBufferView")]
#[allow(clippy::too_many_arguments, reason = "an object would cost more to pass")]
pub fn array_staged(
    array: i64,
    length: i64,
    count: u32,
    alike: bool,
    indices: Elements,
    operands: Elements,
    ops: Elements,
    results: Option<Elements>,
) -> Result<f64> {
    let batch = Batch { calls: Calls::Staged { alike }, count: count as usize, index_type: indices.dtype };
    let buffers = [Some(&indices), Some(&operands), Some(&ops), results.as_ref()];
    spawn((array, 0, length), buffers, |slice| Ok(array::batch(slice, batch)))
}

#[napi(ts_args_type = "array: number, begin: number, length: number, put: boolean, local: ArrayBufferView")]
pub fn array_transfer(array: i64, begin: i64, length: i64, put: bool, local: Elements) -> Result<f64> {
    let op = if put { Op::Store } else { Op::Load };
    spawn((array, begin, length), [Some(&local)], |slice| Ok(array::transfer(slice, op)))
}

/// Leaves an i128 in the first two registers, or an f64 in the first.
#[napi]
pub fn array_reduce(array: i64, begin: i64, length: i64, op: u32) -> Result<f64> {
    spawn((array, begin, length), [], |slice| Op::from_code(op, slice.dtype()).map(|op| array::reduce(slice, op)))
}

#[napi]
pub fn array_lock(array: i64, writes: bool) -> Result<f64> {
    spawn((array, 0, 0), [], |slice| Ok(array::lock(slice, writes)))
}

#[napi]
pub fn array_unlock(array: i64) -> Result<()> {
    with_world(|world| world.arrays.get(array as u64).map(|array| array::unlock(&world.comm, &array)))
}

/// Finds the range's total in the first register, or with `earlier`, the totals before it, scans it.
#[napi(ts_args_type = "array: number, begin: number, length: number, op: number, \
    meanAfter?: number, earlier?: ArrayBufferView")]
pub fn array_scan(
    array: i64,
    begin: i64,
    length: i64,
    op: u32,
    mean_after: Option<i64>,
    earlier: Option<Elements>,
) -> Result<f64> {
    spawn((array, begin, length), [earlier.as_ref()], |slice| {
        let (op, mean_after) = (Op::from_code(op, slice.dtype())?, mean_after.map(|count| size(count) as u64));
        Ok(array::scan(slice, Scan { op, writes: earlier.is_some(), mean_after }))
    })
}

#[napi(ts_args_type = "array: number, begin: number, length: number, samples: ArrayBufferView")]
pub fn array_sort_sample(array: i64, begin: i64, length: i64, samples: Elements) -> Result<f64> {
    spawn((array, begin, length), [Some(&samples)], |slice| Ok(array::sort_sample(slice)))
}

#[napi(ts_args_type = "array: number, begin: number, length: number, samples: ArrayBufferView, lengths: Float64Array")]
pub fn array_sort_deal(array: i64, begin: i64, length: i64, samples: Elements, lengths: Elements) -> Result<f64> {
    spawn((array, begin, length), [Some(&samples), Some(&lengths)], |slice| Ok(array::sort_deal(slice)))
}

#[napi]
pub fn array_sort_abandon(array: i64) -> Result<()> {
    with_world(|world| world.arrays.get(array as u64).map(|array| array::sort_abandon(&array)))
}

#[napi(ts_args_type = "array: number, begin: number, length: number, \
    totals: Float64Array, lower: Float64Array, lengths: Float64Array, begins: Float64Array")]
pub fn array_sort_spread(
    array: i64,
    begin: i64,
    length: i64,
    totals: Elements,
    lower: Elements,
    lengths: Elements,
    begins: Elements,
) -> Result<f64> {
    spawn((array, begin, length), [&totals, &lower, &lengths, &begins].map(Some), |slice| Ok(array::sort_spread(slice)))
}

#[napi(ts_args_type = "array: number, begin: number, length: number, lengths: Float64Array, begins: Float64Array")]
pub fn array_sort_buckets(array: i64, begin: i64, length: i64, lengths: Elements, begins: Elements) -> Result<f64> {
    spawn((array, begin, length), [Some(&lengths), Some(&begins)], |slice| Ok(array::sort_buckets(slice)))
}
