//! Collectives. A step's arguments are in the registers, as `src/collectives/channel.ts` lays them out.

use std::rc::Rc;

use napi::bindgen_prelude::*;
use napi_derive::napi;
use phyllo_core::collectives::{self, Signature, Team};
use phyllo_core::runtime::Runtime;

use crate::elements::{Elements, lend};
use crate::world::with_runtime;

/// The team, the collective's sequence number and the step's signature.
#[inline]
fn arguments(runtime: &Runtime) -> phyllo_core::Result<(Rc<Team>, u64, Signature)> {
    let registers = runtime.registers();
    let number = |index: usize| f64::from_bits(registers[index].get()) as i64 as u64;
    let signature = Signature { code: number(5) as u32, root: number(6) as u32, length: number(7) };
    Ok((runtime.collectives.teams.get(number(3))?, number(4), signature))
}

/// Returns the number that the other calls know the team by.
#[napi]
pub fn collectives_join(channel: i64, pes: Vec<u32>) -> Result<f64> {
    with_runtime(|runtime| Ok(collectives::join(runtime, channel as u64, pes)? as f64))
}

#[napi]
pub fn collectives_leave(team: i64) -> Result<()> {
    with_runtime(|runtime| collectives::leave(runtime, team as u64))
}

/// Starts a step that has no arrays. Returns its task's number, or 0 if it is done.
#[napi]
pub fn collective_scalar() -> Result<f64> {
    with_runtime(|runtime| {
        let (team, sequence, signature) = arguments(runtime)?;
        Ok(collectives::start(runtime, team, sequence, signature, lend([]))? as f64)
    })
}

#[napi(ts_args_type = "data: ArrayBufferView, output?: ArrayBufferView, lengths?: ArrayBufferView")]
pub fn collective_arrays(data: Elements, output: Option<Elements>, lengths: Option<Elements>) -> Result<f64> {
    with_runtime(|runtime| {
        let (team, sequence, signature) = arguments(runtime)?;
        let buffers = lend([Some(&data), output.as_ref(), lengths.as_ref()]);
        Ok(collectives::start(runtime, team, sequence, signature, buffers)? as f64)
    })
}

/// Enters the collective of the registers in the team's history, with one line of text.
#[napi]
pub fn collective_note(label: String) -> Result<()> {
    with_runtime(|runtime| arguments(runtime).map(|(team, sequence, signature)| team.note(sequence, signature, label)))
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
