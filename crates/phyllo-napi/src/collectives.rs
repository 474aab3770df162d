//! Collectives. A step's arguments and results are in the registers.

use napi::bindgen_prelude::*;
use napi_derive::napi;
use phyllo_core::collectives;

use crate::elements::{Elements, lend};
use crate::world::with_world;

/// Returns the number that the other calls know the team by.
#[napi]
pub fn collectives_join(context: i64, pes: Vec<u32>) -> Result<f64> {
    with_world(|world| {
        Ok(world.teams.insert(collectives::join(&world.comm, &world.collectives, context as u64, pes)?) as f64)
    })
}

#[napi]
pub fn collectives_leave(team: i64) -> Result<()> {
    with_world(|world| {
        collectives::leave(&world.comm, &*world.teams.get(team as u64)?);
        world.teams.remove(team as u64);
        Ok(())
    })
}

#[napi]
pub fn collectives_hierarchy(team: i64, allreduce: bool, allgather: bool) -> Result<()> {
    with_world(|world| world.teams.get(team as u64).map(|team| team.set_hierarchy(allreduce, allgather)))
}

/// Whether two arrays share any byte, even through different buffers.
#[napi(ts_args_type = "first: ArrayBufferView, second: ArrayBufferView")]
pub fn collectives_overlap(first: Elements, second: Elements) -> bool {
    !first.span().is_empty() && !second.span().is_empty() && first.overlaps(&second)
}

/// Starts a step that has no arrays.
#[napi]
pub fn collective_scalar() -> Result<()> {
    with_world(|world| collectives::start(&world.comm, &world.executor, &world.teams, &lend([])))
}

#[napi(ts_args_type = "data: ArrayBufferView")]
pub fn collective_in_place(data: Elements) -> Result<()> {
    with_world(|world| collectives::start(&world.comm, &world.executor, &world.teams, &lend([Some(&data)])))
}

#[napi(ts_args_type = "data: ArrayBufferView, output?: ArrayBufferView, lengths?: ArrayBufferView")]
pub fn collective_arrays(data: Elements, output: Option<Elements>, lengths: Option<Elements>) -> Result<()> {
    with_world(|world| {
        collectives::start(
            &world.comm,
            &world.executor,
            &world.teams,
            &lend([Some(&data), output.as_ref(), lengths.as_ref()]),
        )
    })
}

/// Enters the collective of the registers in the team's history, with one line of text.
#[napi]
pub fn collective_note(label: String) -> Result<()> {
    with_world(|world| collectives::note(&world.comm, &world.teams, label))
}

#[napi]
pub fn collectives_inquire(team: i64) -> Result<()> {
    with_world(|world| world.teams.get(team as u64)?.inquire(&world.comm))
}

#[napi]
pub fn collectives_answers(team: i64) -> Result<Vec<Option<String>>> {
    with_world(|world| Ok(world.teams.get(team as u64)?.answers(&world.comm)))
}

#[napi]
pub fn collectives_abandon(team: i64, message: String, culprits: Vec<u32>) -> Result<()> {
    with_world(|world| world.teams.get(team as u64)?.abandon(&world.comm, &message, &culprits))
}
