//! Collective operations.
//!
//! Each is one task that starts with the same exchange of headers (`header`), which also carries small data. Large
//! data follows only once all members agree: straight through mapped memory within a host (`island`), and as frames
//! beyond it (`transfer`). A team runs one task at a time, so frames match by their order alone.

mod bulk;
mod express;
mod fetch;
mod header;
mod history;
mod island;
mod kernel;
mod memory;
mod parts;
mod reduce;
mod registers;
mod signature;
mod transfer;
mod tree;

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use self::fetch::Shelf;
use self::header::Outcome;
use self::history::History;
pub use self::history::{Histories, HistoryService};
use self::registers::Registers;
use self::signature::{Collective, SECOND, Signature};
use self::tree::Tree;
use crate::heap::Block;
use crate::registry::Registry;
use crate::runtime::{Buffers, Patience, Runtime};
use crate::transport::Tag;
use crate::{Result, bail};

/// Bytes that a task works through between turns of the event loop.
const PAUSE_BYTES: usize = 2 << 20;

/// What the collectives keep for a world.
pub struct Collectives {
    pub teams: Registry<Team>,
    histories: Histories,
    /// Whether PEs of one host reach each other by mapped memory.
    mapped: bool,
    spare_scratch: RefCell<Vec<Arc<Block>>>,
    /// Memory of collectives that failed. A neighbour may yet write to it, so it is never reused.
    quarantine: RefCell<Vec<Arc<Block>>>,
}

impl Collectives {
    pub fn new(histories: Histories, mapped: bool) -> Collectives {
        let (teams, spare_scratch, quarantine) = Default::default();
        Collectives { teams, histories, mapped, spare_scratch, quarantine }
    }
}

pub struct Team {
    channel: u64,
    rank: usize,
    /// World PEs, by rank.
    pes: Vec<u32>,
    by_rank: Tree,
    by_host: OnceCell<Tree>,
    history: Arc<History>,
    /// Kept between calls, so that a small one allocates nothing for what it sends.
    message: Cell<Vec<u8>>,
    /// The program's memory and the scratch that neighbours may reach during the running task.
    exposed: RefCell<Vec<Arc<Block>>>,
    scratch: RefCell<Vec<Arc<Block>>>,
    unpaused_bytes: Cell<usize>,
    /// The tags of the answers to the last inquiry, by rank.
    inquiry: RefCell<Vec<Tag>>,
}

/// Returns the number that this PE knows the team by. `channel` is the same on all members.
pub fn join(runtime: &Runtime, channel: u64, pes: Vec<u32>) -> Result<u64> {
    pes.iter().try_for_each(|&pe| runtime.host.check_pe(pe))?;
    let Some(rank) = pes.iter().position(|&pe| pe == runtime.host.pe) else {
        bail!(Topology, "PE {} is not a member of this team", runtime.host.pe);
    };
    let state = &runtime.collectives;
    let site = |&pe: &u32| if state.mapped { runtime.host.leaders[pe as usize] } else { pe };
    let sites: Vec<u32> = pes.iter().map(site).collect();
    let (by_host, message, exposed, scratch, unpaused_bytes, inquiry) = Default::default();
    let (by_rank, history) = (Tree::by_rank(&pes, &sites, rank), state.histories.of(channel));
    let team =
        Team { channel, rank, pes, by_rank, by_host, history, message, exposed, scratch, unpaused_bytes, inquiry };
    Ok(state.teams.insert(team))
}

pub fn leave(runtime: &Runtime, number: u64) -> Result<()> {
    let state = &runtime.collectives;
    let team = state.teams.get(number)?;
    state.quarantine.borrow_mut().extend(team.exposed.take().into_iter().chain(team.scratch.take()));
    state.histories.forget(team.channel);
    state.teams.remove(number);
    Ok(())
}

/// One member's side of one collective.
struct Call {
    runtime: Rc<Runtime>,
    team: Rc<Team>,
    signature: Signature,
    shelf: Shelf,
}

/// Enters the collective of the registers in its team's history, with one line of text.
pub fn note(runtime: &Runtime, label: String) -> Result<()> {
    let registers = Registers::of(runtime);
    runtime.collectives.teams.get(registers.team())?.note(registers.sequence(), registers.signature(), label);
    Ok(())
}

/// Starts the step that the registers describe, and leaves its task's number there.
#[inline]
pub fn start(runtime: &Rc<Runtime>, buffers: &Buffers<'_>) -> Result<()> {
    let registers = Registers::of(runtime);
    let (team, signature) = (runtime.collectives.teams.get(registers.team())?, registers.signature());
    let collective = signature.collective()?;
    if signature.root as usize >= team.pes.len() {
        bail!(Topology, "there is no PE {} in a team of {}", signature.root, team.pes.len());
    }
    team.history.check()?;
    if collective != Collective::Pair {
        team.history.begin_step(registers.sequence(), signature);
    }
    let combines = matches!(collective, Collective::Barrier | Collective::Allreduce);
    registers.set_task(if combines && signature.bytes()? <= express::MOST_BYTES {
        express::start(runtime, registers, team, signature, buffers)?
    } else {
        start_task(runtime, team, collective, signature, *buffers)?
    });
    Ok(())
}

#[inline(never)]
fn start_task(
    runtime: &Rc<Runtime>,
    team: Rc<Team>,
    collective: Collective,
    signature: Signature,
    buffers: Buffers<'_>,
) -> Result<u64> {
    team.unpaused_bytes.set(0);
    let call = Call { runtime: runtime.clone(), team, signature, shelf: Shelf::new() };
    // Each kind has a future of its own, since a small one is quicker to box.
    macro_rules! spawn {
        ($step:expr) => {
            runtime.spawn(async move { $step.await.map(|outcome| call.finish(outcome)) }, Patience::Brief, buffers)
        };
    }
    if signature.is_faulty() || collective == Collective::Named {
        spawn!(call.agree())
    } else if collective == Collective::Pair {
        runtime.spawn(async move { call.swap_with_pair().await }, Patience::Brief, buffers)
    } else if collective.carries_parts() {
        if signature.has(SECOND) {
            spawn!(call.deliver_parts(collective))
        } else {
            spawn!(call.announce_parts(collective))
        }
    } else if call.is_small()? {
        spawn!(call.reduce_small(collective))
    } else {
        spawn!(call.reduce_large(collective))
    }
}

impl Call {
    #[inline]
    fn finish(&self, outcome: Outcome) {
        self.reclaim_memory();
        self.team.history.end_step();
        Registers::of(&self.runtime).set_outcome(outcome);
    }

    #[inline]
    fn size(&self) -> usize {
        self.team.pes.len()
    }

    #[inline]
    fn is_root(&self) -> bool {
        self.team.rank == self.signature.root as usize
    }

    /// For work whose result does not depend on the order of the members.
    fn by_host(&self) -> &Tree {
        self.team.by_host.get_or_init(|| self.team.by_rank.grouped_by_host())
    }

    /// Counts work, and now and then lets handlers and timers run.
    async fn pace(&self, bytes: usize) {
        let unpaused = &self.team.unpaused_bytes;
        unpaused.set(unpaused.get() + bytes);
        if unpaused.get() >= PAUSE_BYTES {
            unpaused.set(0);
            self.runtime.pause().await;
        }
    }
}
