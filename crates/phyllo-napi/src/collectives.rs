//! Collectives. A step's arguments and results are in the registers.

use napi::bindgen_prelude::*;
use napi_derive::napi;
use phyllo_core::collectives;

use crate::elements::{Elements, lend};
use crate::world::with_runtime;

/// Returns the number that the other calls know the team by.
#[napi]
pub fn collectives_join(channel: i64, pes: Vec<u32>) -> Result<f64> {
    with_runtime(|runtime| Ok(collectives::join(runtime, channel as u64, pes)? as f64))
}

#[napi]
pub fn collectives_leave(team: i64) -> Result<()> {
    with_runtime(|runtime| collectives::leave(runtime, team as u64))
}

#[napi]
pub fn collectives_hierarchy(team: i64, allreduce: bool, allgather: bool) -> Result<()> {
    with_runtime(|runtime| {
        runtime.collectives.teams.get(team as u64).map(|team| team.set_hierarchy(allreduce, allgather))
    })
}

/// Whether two arrays share any byte, even through different buffers.
#[napi(ts_args_type = "first: ArrayBufferView, second: ArrayBufferView")]
pub fn collectives_overlap(first: Elements, second: Elements) -> bool {
    !first.span().is_empty() && !second.span().is_empty() && first.overlaps(&second)
}

/// Starts a step that has no arrays.
#[napi]
pub fn collective_scalar() -> Result<()> {
    with_runtime(|runtime| collectives::start(runtime, &lend([])))
}

#[napi(ts_args_type = "data: ArrayBufferView")]
pub fn collective_in_place(data: Elements) -> Result<()> {
    with_runtime(|runtime| collectives::start(runtime, &lend([Some(&data)])))
}

#[napi(ts_args_type = "data: ArrayBufferView, output?: ArrayBufferView, lengths?: ArrayBufferView")]
pub fn collective_arrays(data: Elements, output: Option<Elements>, lengths: Option<Elements>) -> Result<()> {
    with_runtime(|runtime| collectives::start(runtime, &lend([Some(&data), output.as_ref(), lengths.as_ref()])))
}

/// Enters the collective of the registers in the team's history, with one line of text.
#[napi]
pub fn collective_note(label: String) -> Result<()> {
    with_runtime(|runtime| collectives::note(runtime, label))
}

#[napi]
pub fn collectives_inquire(team: i64) -> Result<()> {
    with_runtime(|runtime| runtime.collectives.teams.get(team as u64)?.inquire(runtime))
}

#[napi]
pub fn collectives_answers(team: i64) -> Result<Vec<Option<String>>> {
    with_runtime(|runtime| Ok(runtime.collectives.teams.get(team as u64)?.answers(runtime)))
}

#[napi]
pub fn collectives_abandon(team: i64, message: String, culprits: Vec<u32>) -> Result<()> {
    with_runtime(|runtime| runtime.collectives.teams.get(team as u64)?.abandon(runtime, &message, &culprits))
}
