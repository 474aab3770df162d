//! One-sided operations on regions. Each returns its task's number, or 0 if it is done within the wait allowed.

use napi::bindgen_prelude::*;
use napi_derive::napi;
use phyllo_core::DType;
use phyllo_core::rma::{self, Direction};
use phyllo_kernels::element::{Atomic, Op};
use phyllo_kernels::strided::{Shape, Side};

use crate::comm::wait_mode;
use crate::elements::{Elements, lend};
use crate::exchange::registers;
use crate::world::with_world;

/// The registers hold the shape as f64s that count elements: the length of a block, the number of
/// blocks, then offset and stride in `local`, and offset and stride in the region.
#[napi(ts_args_type = "window: number, part: number, put: boolean, local: ArrayBufferView, wait: number")]
pub fn region_transfer(window: i64, part: u32, put: bool, local: Elements, wait: u32) -> Result<f64> {
    with_world(|world| {
        let (comm, part) = (world.comm.clone(), world.windows.get(window as u64)?.part(part as usize)?);
        let number = |index: usize| f64::from_bits(registers()[index].get()) as usize;
        let side = |index| Side { offset: number(index), stride: number(index + 1) };
        let shape = Shape::blocks(number(0), number(1), side(2), side(4)).in_bytes(local.dtype.width());
        let direction = if put { Direction::Put } else { Direction::Get };
        let task = async move { rma::transfer(&comm, direction, part, shape).await };
        Ok(world.executor.spawn(task, wait_mode(wait), lend([Some(&local)]))? as f64)
    })
}

/// The first register holds the operand and gets the previous value; the second holds the expected value.
#[napi]
pub fn region_atomic(window: i64, part: u32, offset: i64, dtype: u32, op: u32, wait: u32) -> Result<f64> {
    with_world(|world| {
        let (comm, part) = (world.comm.clone(), world.windows.get(window as u64)?.part(part as usize)?);
        let (dtype, operand, expected) = (DType::from_code(dtype)?, registers()[0].get(), registers()[1].get());
        let atomic = Atomic { dtype, op: Op::from_code(op, dtype)?, operand, expected };
        let offset = crate::memory::size(offset).saturating_mul(dtype.width());
        let task =
            async move { rma::atomic(&comm, part, offset, atomic).await.map(|previous| registers()[0].set(previous)) };
        Ok(world.executor.spawn(task, wait_mode(wait), lend([]))? as f64)
    })
}
