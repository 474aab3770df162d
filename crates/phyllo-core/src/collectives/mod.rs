//! Collective operations.
//!
//! Each is one task that starts with the same exchange of headers (`header`), which also carries small data. Large
//! data follows only once all members agree: members of a host work on it together (`island`), or it flows from one
//! to another (`transfer`). A team runs one task at a time, so frames match by their order alone.

mod berth;
mod bulk;
mod deliver;
mod echo;
mod express;
mod frames;
mod header;
mod history;
mod island;
mod job;
mod memory;
mod offer;
mod pace;
mod parts;
mod passage;
mod push;
mod reduce;
mod reduce_scatter;
mod registers;
mod scan;
mod signature;
mod transfer;
mod tree;

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use self::berth::{Berths, Census};
use self::echo::Echo;
use self::header::Outcome;
use self::history::History;
pub use self::history::{Histories, HistoryService};
use self::pace::Pace;
use self::push::Harbour;
use self::registers::Registers;
use self::signature::{Collective, SECOND, Signature};
use self::tree::Tree;
use crate::comm::Reply;
use crate::comm::{Buffers, Comm, Executor, WaitMode};
use crate::memory::heap::Block;
use crate::registry::Registry;
use crate::{Result, bail};

/// What the collectives keep for a world.
pub struct Collectives {
    histories: Histories,
    /// Whether PEs of one host reach each other by mapped memory.
    mapped: bool,
    spare_scratch: RefCell<Vec<Arc<Block>>>,
    /// Memory of collectives that failed. A local peer may yet write to it, so it is never reused.
    quarantine: RefCell<Vec<Arc<Block>>>,
    berths: Census,
}

impl Collectives {
    pub fn new(histories: Histories, mapped: bool) -> Collectives {
        let (spare_scratch, quarantine, berths) = Default::default();
        Collectives { histories, mapped, spare_scratch, quarantine, berths }
    }
}

pub struct Team {
    collectives: Rc<Collectives>,
    context: u64,
    rank: usize,
    /// World PEs, by rank.
    pes: Vec<u32>,
    by_rank: Tree,
    by_host: OnceCell<Tree>,
    /// For a team that is to ignore hosts in an allreduce, or in an allgather.
    allreduce_tree: RefCell<Option<Rc<Tree>>>,
    direct_allgather: Cell<bool>,
    berths: Berths,
    history: Arc<History>,
    /// Kept between calls, so that a small one allocates nothing for what it sends.
    message: Cell<Vec<u8>>,
    /// The program's memory and the scratch that local peers may reach during the running task.
    exposed: RefCell<Vec<Arc<Block>>>,
    scratch: RefCell<Vec<Arc<Block>>>,
    /// The answers to the last inquiry, by rank.
    inquiry: RefCell<Vec<Reply>>,
}

/// `context` is the same on all members.
pub fn join(comm: &Comm, state: &Rc<Collectives>, context: u64, pes: Vec<u32>) -> Result<Team> {
    pes.iter().try_for_each(|&pe| comm.host.check_pe(pe))?;
    let Some(rank) = pes.iter().position(|&pe| pe == comm.host.pe) else {
        bail!(Topology, "PE {} is not a member of this team", comm.host.pe);
    };
    let site = |&pe: &u32| if state.mapped { comm.host.leaders[pe as usize] } else { pe };
    let sites: Vec<u32> = pes.iter().map(site).collect();
    let (by_host, message, exposed, scratch, inquiry) = Default::default();
    let (allreduce_tree, direct_allgather, berths) = Default::default();
    let (by_rank, history) = (Tree::by_rank(&pes, &sites, rank), state.histories.of(context));
    let team = Team {
        collectives: state.clone(),
        context,
        rank,
        pes,
        by_rank,
        by_host,
        allreduce_tree,
        direct_allgather,
        berths,
        history,
        message,
        exposed,
        scratch,
        inquiry,
    };
    Ok(team)
}

pub fn leave(comm: &Comm, team: &Team) {
    let state = &team.collectives;
    state.quarantine.borrow_mut().extend(team.exposed.take().into_iter().chain(team.scratch.take()));
    if team.history.check().is_err() {
        state.quarantine.borrow_mut().extend(team.berths.take_blocks());
    }
    comm.queues().mailbox.forget(team.context);
    state.histories.forget(team.context);
}

impl Team {
    /// Says whether large data of each collective is dealt with within each host first.
    pub fn set_hierarchy(&self, allreduce: bool, allgather: bool) {
        self.allreduce_tree.replace((!allreduce).then(|| Rc::new(Tree::by_rank(&self.pes, &self.pes, self.rank))));
        self.direct_allgather.set(!allgather);
    }
}

/// One member's side of one collective.
struct Call {
    comm: Rc<Comm>,
    team: Rc<Team>,
    signature: Signature,
    /// The scratch of `offer` and of `push`, from their first use. The latter is None if it could not be registered.
    shelf: OnceCell<Arc<Block>>,
    harbour: OnceCell<Option<Harbour>>,
    echo: Echo,
    pace: Pace,
}

/// Enters the collective of the registers in its team's history, with one line of text.
pub fn note(comm: &Comm, teams: &Registry<Team>, label: String) -> Result<()> {
    let registers = Registers::of(comm);
    teams.get(registers.team())?.note(registers.sequence(), registers.signature(), label);
    Ok(())
}

/// Starts the step that the registers describe, and leaves its task's number there.
#[inline]
pub fn start(comm: &Rc<Comm>, executor: &Executor, teams: &Registry<Team>, buffers: &Buffers<'_>) -> Result<()> {
    let registers = Registers::of(comm);
    let (team, signature) = (teams.get(registers.team())?, registers.signature());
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
        express::start(comm, executor, registers, team, signature, buffers)?
    } else {
        start_task(comm, executor, team, collective, signature, *buffers)?
    });
    Ok(())
}

#[inline(never)]
fn start_task(
    comm: &Rc<Comm>,
    executor: &Executor,
    team: Rc<Team>,
    collective: Collective,
    signature: Signature,
    buffers: Buffers<'_>,
) -> Result<u64> {
    if collective != Collective::Pair {
        team.berths.renew();
    }
    let (shelf, harbour, echo, pace) = Default::default();
    let call = Call { comm: comm.clone(), team, signature, shelf, harbour, echo, pace };
    // Each kind has a future of its own, since a small one is quicker to box.
    macro_rules! spawn {
        ($step:expr) => {
            executor.spawn(async move { $step.await.map(|outcome| call.finish(outcome)) }, WaitMode::Spin, buffers)
        };
    }
    if signature.is_faulty() || collective == Collective::Named {
        spawn!(call.agree())
    } else if collective == Collective::Pair {
        executor.spawn(async move { call.swap_with_pair().await }, WaitMode::Spin, buffers)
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
        Registers::of(&self.comm).set_outcome(outcome);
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
}
