//! One-sided operations. Each returns its task's number, or 0 if it is done within the patience given.

use napi::bindgen_prelude::*;
use napi_derive::napi;
use phyllo_core::DType;
use phyllo_core::rma::{self, Direction, Layout, Shape};
use phyllo_kernels::element::{Atomic, Op};

use crate::comm::wait_mode;
use crate::elements::{Elements, lend};
use crate::world::with_world;

/// The registers hold the shape as f64s that count elements: the length of a block, the number of
/// blocks, then offset and stride in `local`, and offset and stride in the region.
#[napi(ts_args_type = "window: number, part: number, put: boolean, local: ArrayBufferView, patience: number")]
pub fn region_transfer(window: i64, part: u32, put: bool, local: Elements, wait: u32) -> Result<f64> {
    with_world(|world| {
        let part = world.windows.get(window as u64)?.part(part as usize)?;
        let number = |index: usize| f64::from_bits(world.comm.registers()[index].get()) as usize;
        let bytes = |index| number(index).saturating_mul(local.dtype.width());
        let layout = |index| Layout { offset: bytes(index), stride: bytes(index + 1) };
        let shape = Shape { block: bytes(0), count: number(1), local: layout(2), remote: layout(4) };
        let direction = if put { Direction::Put } else { Direction::Get };
        let task = rma::transfer(world.comm.clone(), direction, part, shape);
        Ok(world.executor.spawn(task, wait_mode(wait), lend([Some(&local)]))? as f64)
    })
}

/// The first register holds the operand and gets the previous value; the second holds the expected value.
#[napi]
pub fn region_atomic(window: i64, part: u32, offset: i64, dtype: u32, op: u32, wait: u32) -> Result<f64> {
    with_world(|world| {
        let part = world.windows.get(window as u64)?.part(part as usize)?;
        let (dtype, registers) = (DType::from_code(dtype)?, world.comm.registers());
        let atomic =
            Atomic { dtype, op: Op::from_code(op, dtype)?, operand: registers[0].get(), expected: registers[1].get() };
        let offset = crate::memory::size(offset).saturating_mul(dtype.width());
        Ok(world.executor.spawn(rma::atomic(world.comm.clone(), part, offset, atomic), wait_mode(wait), lend([]))?
            as f64)
    })
}
