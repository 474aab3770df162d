//! Collectives. A step's arguments and results go through the registers, which costs less than passing them.

use std::cell::Cell;
use std::rc::Rc;

use napi::bindgen_prelude::{Env, JsObjectValue, ObjectRef, Result};
use napi_derive::napi;
use phyllo_core::collectives::Team;
use phyllo_core::collectives::algorithms::{Array, Hierarchy, Operation, Parts, Pattern, inbox_bytes};
use phyllo_core::collectives::check::signature::{DELIVERY, EXCLUSIVE, SCALAR};
use phyllo_core::collectives::check::{Collective, Signature};
use phyllo_core::collectives::p2p::{Buffer, Lender};
use phyllo_core::collectives::team::Backend;
use phyllo_core::comm::{Buffers, Comm, WaitMode};
use phyllo_core::{Error, Kind};
use phyllo_kernels::span::Span;

use crate::elements::{Elements, lend};
use crate::exchange::{REGISTERS, registers};
use crate::view::View;
use crate::world::with_world;

phyllo_kernels::coded_enum! {
    "collective-register",
    /// The first two hold scalar data as it is. The others are f64s.
    enum Register {
        First,
        Second,
        Team,
        /// The collective's place in its team's order.
        Sequence,
        Code,
        Root,
        Length,
        Outcome,
        /// The number of the step's task, or 0 if it is done.
        Task,
    }
}

/// Finding the registers costs a look-up of thread-local storage, so a step does it once.
#[derive(Clone, Copy)]
struct Registers(&'static [Cell<u64>; REGISTERS]);

impl Registers {
    #[inline]
    fn get(self, register: Register) -> u64 {
        f64::from_bits(self.0[register as usize].get()) as i64 as u64
    }

    #[inline]
    fn set(self, register: Register, value: u64) {
        self.0[register as usize].set((value as i64 as f64).to_bits());
    }

    #[inline(always)]
    fn signature(self) -> Signature {
        let (code, root) = (self.get(Register::Code) as u32, self.get(Register::Root) as u32);
        Signature { code, root, length: self.get(Register::Length) }
    }
}

// A step's buffers.
const DATA: usize = 0;
const OUTPUT: usize = 1;
/// As f64s: the bytes that go to each member, those that come from each, and the most that this member can receive.
const LENGTHS: usize = 2;

/// Starts a step that has no arrays.
#[napi]
pub fn collective_scalar() -> Result<()> {
    start(lend([]))
}

#[napi(ts_args_type = "data: ArrayBufferView")]
pub fn collective_in_place(data: Elements) -> Result<()> {
    start(lend([Some(&data)]))
}

#[napi(ts_args_type = "data: ArrayBufferView, output?: ArrayBufferView, lengths?: ArrayBufferView")]
pub fn collective_with_output(data: Elements, output: Option<Elements>, lengths: Option<Elements>) -> Result<()> {
    start(lend([Some(&data), output.as_ref(), lengths.as_ref()]))
}

#[inline]
fn start(buffers: Buffers<'_>) -> Result<()> {
    with_world(|world| {
        let registers = Registers(registers());
        let (team, comm) = (world.teams.get(registers.get(Register::Team))?, world.comm.clone());
        team.sequence.set(registers.get(Register::Sequence));
        // A task reads the other registers in its first step, which `spawn` takes.
        let task = match registers.signature().collective()?.has_parts() {
            true => world.executor.spawn(step_on_parts(comm, team, registers), WaitMode::Spin, buffers)?,
            false => world.executor.spawn(step_on_vector(comm, team, registers), WaitMode::Spin, buffers)?,
        };
        registers.set(Register::Task, task);
        Ok(())
    })
}

async fn step_on_vector(comm: Rc<Comm>, team: Rc<Team>, registers: Registers) -> phyllo_core::Result<()> {
    let mut scalars = [Register::First, Register::Second].map(|register| registers.0[register as usize].get());
    let signature = registers.signature();
    let (root, reduction, bytes) = (signature.root as usize, signature.reduction()?, signature.bytes()?);
    let collective = signature.collective()?;
    let buffer =
        if signature.has(SCALAR) { Buffer::Borrowed(Span::of(&mut scalars)) } else { Buffer::Lent(&*comm, DATA) };
    let data = Array { buffer, bytes };
    let operation = match collective {
        // A round of JavaScript's barrier sums the counts of messages.
        Collective::Barrier | Collective::Allreduce => Operation::Reduce { data, reduction, root: None },
        Collective::Reduce => Operation::Reduce { data, reduction, root: Some(root) },
        Collective::Scan => Operation::Scan { data, reduction, exclusive: signature.has(EXCLUSIVE) },
        Collective::ReduceScatter => Operation::ReduceScatter { data, reduction, target: Buffer::Lent(&*comm, OUTPUT) },
        Collective::BroadcastInto => Operation::Broadcast { data, root },
        _ => Operation::Barrier,
    };
    registers.set(Register::Outcome, team.step(&signature, &operation).await? as u64);
    registers.0.iter().zip(scalars).for_each(|(register, scalar)| register.set(scalar));
    Ok(())
}

async fn step_on_parts(comm: Rc<Comm>, team: Rc<Team>, registers: Registers) -> phyllo_core::Result<()> {
    let signature = registers.signature();
    let pattern = match (signature.collective()?, signature.root as usize) {
        (Collective::Broadcast, root) => Pattern::Broadcast(root),
        (Collective::Gather, root) => Pattern::Gather(root),
        (Collective::Scatter, root) => Pattern::Scatter(root),
        (Collective::Allgather, _) => Pattern::Allgather,
        _ => Pattern::Alltoall,
    };
    let (size, table, mut lengths) = (team.size(), Buffer::Lent(&*comm, LENGTHS), Vec::new());
    table.with(&(0..8 * (2 * size + 1)), |table| {
        lengths.extend(table.elements::<f64>()?.iter().map(|length| length.get() as usize));
        Ok(())
    })?;
    let (sent, rest) = lengths.split_at_mut(size);
    let (room, received) = (rest[size], Cell::from_mut(&mut rest[..size]).as_slice_of_cells());
    let (source, target) = (Buffer::Lent(&*comm, DATA), Buffer::Lent(&*comm, OUTPUT));
    let parts = &Parts { pattern, source, sent, target: target.clone(), received };
    let operation = match pattern {
        _ if !signature.has(DELIVERY) => Operation::AnnounceParts { parts, inbox: inbox_bytes(size), room },
        // The root's output is its source.
        Pattern::Broadcast(root) => {
            Operation::Broadcast { data: Array { buffer: target, bytes: received.iter().map(Cell::get).sum() }, root }
        }
        _ => Operation::DeliverParts(parts),
    };
    registers.set(Register::Outcome, team.step(&signature, &operation).await? as u64);
    table.with(&(8 * size..16 * size), |table| {
        table.elements::<f64>()?.iter().zip(received).for_each(|(entry, length)| entry.set(length.get() as f64));
        Ok(())
    })
}

/// A JavaScript list of typed arrays, which are too many to be a task's buffers. It looks each up anew for every
/// use, and so keeps no pointer into JavaScript's memory.
struct ArrayList {
    env: Env,
    list: Option<ObjectRef>,
}

impl Lender for ArrayList {
    fn lend(&self, index: usize, user: &mut dyn FnMut(Span<'_>) -> phyllo_core::Result<()>) -> phyllo_core::Result<()> {
        let list = self.list.as_ref().expect("only `drop` takes the list").get_value(&self.env);
        let array = list.and_then(|list| list.get_element::<Elements>(index as u32));
        user(array.map_err(|error| Error::new(Kind::Tensor, error.reason.clone()))?.span())
    }
}

impl Drop for ArrayList {
    fn drop(&mut self) {
        // Tasks are dropped only within calls from JavaScript, so the environment is live.
        let _ = self.list.take().map(|list| list.unref(&self.env));
    }
}

/// Starts a task that moves whole arrays, and returns its number. For an allgather there is one array for each PE;
/// otherwise there is a source for each, and then a target for each.
#[napi(ts_args_type = "team: number, arrays: ArrayBufferView[], bytes: number[], allgather: boolean")]
pub fn collective_move_arrays(env: Env, team: i64, arrays: ObjectRef, bytes: Vec<f64>, allgather: bool) -> Result<f64> {
    let list = ArrayList { env, list: Some(arrays) };
    with_world(|world| {
        let team = world.teams.get(team as u64)?;
        let task = async move {
            let array = |(index, bytes)| Array { buffer: Buffer::Lent(&list, index), bytes: bytes as usize };
            let arrays = Vec::from_iter(bytes.into_iter().enumerate().map(array));
            let (sources, targets) = arrays.split_at(arrays.len() / 2);
            if allgather { team.allgather_arrays(&arrays).await } else { team.exchange_arrays(sources, targets).await }
        };
        Ok(world.executor.spawn(task, WaitMode::Spin, lend([]))? as f64)
    })
}

/// After a task that makes collective calls has failed: the code, root and length of the call that was refused, if
/// one was.
#[napi]
pub fn collective_take_refused(team: i64) -> Result<Option<Vec<f64>>> {
    let numbers = |Signature { code, root, length }| vec![code.into(), root.into(), length as f64];
    with_world(|world| Ok(world.teams.get(team as u64)?.refused.take().map(numbers)))
}

/// Enters the collective of the registers in the team's history, with one line of text.
#[napi]
pub fn collective_note(label: String) -> Result<()> {
    with_world(|world| {
        let registers = Registers(registers());
        let team = world.teams.get(registers.get(Register::Team))?;
        team.history.label(registers.get(Register::Sequence), &registers.signature(), label);
        Ok(())
    })
}

/// Whether two arrays share any byte, even through different buffers.
#[napi(ts_args_type = "first: ArrayBufferView, second: ArrayBufferView")]
pub fn arrays_overlap(first: Elements, second: Elements) -> bool {
    !first.span().is_empty() && !second.span().is_empty() && first.overlaps(&second)
}

/// The bytes of the output of a step that announces parts.
#[napi]
pub fn collective_inbox_bytes(size: u32) -> f64 {
    inbox_bytes(size as usize) as f64
}

/// Returns the number that the other calls know the team by.
#[napi]
pub fn team_join(context: i64, pes: Vec<u32>) -> Result<f64> {
    with_world(|world| Ok(world.teams.insert(world.collectives.join(&world.comm, context as u64, pes)?) as f64))
}

#[napi]
pub fn team_leave(team: i64) -> Result<()> {
    with_world(|world| {
        world.collectives.leave(&world.comm.host, &*world.teams.get(team as u64)?)?;
        world.teams.remove(team as u64);
        Ok(())
    })
}

#[napi]
pub fn team_set_hierarchy(team: i64, allreduce: bool, allgather: bool) -> Result<()> {
    let hierarchy = Hierarchy { allreduce, allgather };
    with_world(|world| world.teams.get(team as u64).map(|team| team.backend.set_hierarchy(hierarchy)))
}

/// The memory of the team's shared-memory barrier, which is empty if it has none. Call it only after a step.
#[napi(ts_return_type = "ArrayBuffer")]
pub fn team_shm_barrier(team: i64) -> Result<View> {
    with_world(|world| {
        let team = world.teams.get(team as u64)?;
        View::new(world.comm.host.clone(), |host| Ok(team.shm_barrier(host)?.unwrap_or(Span::EMPTY)))
    })
}

#[napi]
pub fn team_inquire(team: i64) -> Result<()> {
    with_world(|world| world.teams.get(team as u64)?.inquire(&world.comm))
}

#[napi]
pub fn team_take_reports(team: i64) -> Result<Vec<Option<String>>> {
    with_world(|world| Ok(world.teams.get(team as u64)?.take_reports(&world.comm)))
}

#[napi]
pub fn team_abandon(team: i64, message: String, culprits: Vec<u32>) -> Result<()> {
    with_world(|world| world.teams.get(team as u64)?.abandon(&world.comm, &message, &culprits))
}
