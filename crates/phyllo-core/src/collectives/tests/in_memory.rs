//! `P2p` over queues in memory, and a scheduler that runs a team's members in a seeded random order.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use phyllo_kernels::span::Span;

use crate::Result;
use crate::collectives::Team;
use crate::collectives::algorithms::{Limits, Selector};
use crate::collectives::p2p::{Buffer, P2p, Transfer};
use crate::collectives::team::Builtin;
use crate::memory::heap::{Block, Heap, HeapSettings};

/// World PEs differ from ranks, so that an algorithm which confuses the two fails.
const FIRST_PE: u32 = 100;
const BLOCK_BYTES: usize = 64 << 10;

#[derive(Default)]
struct Connection {
    messages: RefCell<VecDeque<Vec<u8>>>,
    flows: RefCell<VecDeque<Vec<u8>>>,
}

/// All members share one heap, but each may reach only the blocks of its own host.
pub struct Network {
    heap: Arc<Heap>,
    spare: RefCell<Vec<Arc<Block>>>,
    random: Cell<u64>,
}

impl Network {
    pub fn new() -> Network {
        let heap = Heap::alone(0, HeapSettings { size: 0, fixed: false });
        Network { heap, spare: RefCell::default(), random: Cell::new(1) }
    }

    fn random(&self, below: usize) -> usize {
        self.random.set(self.random.get().wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407));
        (self.random.get() >> 33) as usize % below
    }

    /// Runs `program` on each member of a team whose ranks lie on `hosts`. It panics on a deadlock, and if anything
    /// that was sent is never received.
    pub fn run(&self, hosts: &[u32], limits: Limits, program: impl AsyncFn(&Member<'_>)) {
        let size = hosts.len();
        let connections = Vec::from_iter((0..size * size).map(|_| Connection::default()));
        let (runnable, awaited) = (RefCell::new(Vec::from_iter(0..size)), vec![Cell::new(None); size]);
        let job = Job { network: self, hosts, connections, runnable, awaited };
        let pes = Vec::from_iter((0..size as u32).map(|rank| FIRST_PE + rank));
        let member = |rank| {
            let p2p = InMemory { job: &job, rank, scratch: RefCell::default(), kept: RefCell::default() };
            let backend = Builtin { p2p, selector: Selector::new(&pes, hosts, rank, limits) };
            Team::new(backend, 0, pes.clone(), rank, Arc::default())
        };
        let members = Vec::from_iter((0..size).map(member));
        let mut tasks = Vec::from_iter(members.iter().map(|member| Box::pin(program(member))));
        let mut finished = 0;
        while !job.runnable.borrow().is_empty() {
            let index = self.random(job.runnable.borrow().len());
            let rank = job.runnable.borrow_mut().swap_remove(index);
            finished += usize::from(tasks[rank].as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready());
        }
        assert_eq!(finished, size, "a deadlock on hosts {hosts:?}");
        let is_drained =
            |connection: &Connection| connection.messages.take().len() + connection.flows.take().len() == 0;
        assert!(job.connections.iter().all(is_drained), "data was left unread on hosts {hosts:?}");
        self.spare.borrow_mut().extend(members.iter().flat_map(|member| member.backend.p2p.kept.take()));
    }
}

struct Job<'a> {
    network: &'a Network,
    hosts: &'a [u32],
    /// By sender, then by receiver.
    connections: Vec<Connection>,
    runnable: RefCell<Vec<usize>>,
    /// For each member that is blocked, the rank that it waits for.
    awaited: Vec<Cell<Option<usize>>>,
}

pub type Member<'a> = Team<Builtin<InMemory<'a>>>;

pub struct InMemory<'a> {
    job: &'a Job<'a>,
    rank: usize,
    scratch: RefCell<Vec<Arc<Block>>>,
    kept: RefCell<Vec<Arc<Block>>>,
}

type Queue = RefCell<VecDeque<Vec<u8>>>;

impl InMemory<'_> {
    fn take_block(&self) -> Arc<Block> {
        let Network { heap, spare, .. } = self.job.network;
        spare.borrow_mut().pop().unwrap_or_else(|| heap.allocate(BLOCK_BYTES).unwrap())
    }

    /// Heap memory for the program's own data, until the job ends.
    pub fn allocate(&self) -> Arc<Block> {
        let block = self.take_block();
        self.kept.borrow_mut().push(block.clone());
        block
    }

    fn push(&self, pe: u32, queue: fn(&Connection) -> &Queue, bytes: Vec<u8>) {
        let (job, to) = (self.job, (pe - FIRST_PE) as usize);
        queue(&job.connections[self.rank * job.hosts.len() + to]).borrow_mut().push_back(bytes);
        if job.awaited[to].get() == Some(self.rank) {
            job.awaited[to].set(None);
            job.runnable.borrow_mut().push(to);
        }
    }

    async fn pop(&self, pe: u32, queue: fn(&Connection) -> &Queue) -> Vec<u8> {
        let (job, from) = (self.job, (pe - FIRST_PE) as usize);
        let queue = queue(&job.connections[from * job.hosts.len() + self.rank]);
        poll_fn(|_| {
            let next = queue.borrow_mut().pop_front();
            job.awaited[self.rank].set(next.is_none().then_some(from));
            next.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

impl P2p for InMemory<'_> {
    fn send(&self, pe: u32, message: &[u8]) -> Result<()> {
        self.push(pe, |connection| &connection.messages, message.to_vec());
        Ok(())
    }

    async fn receive(&self, pe: u32, mut read: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        read(&self.pop(pe, |connection| &connection.messages).await)
    }

    async fn transfer(&self, transfer: Transfer<'_>) -> Result<()> {
        let Transfer { source, sends, target, receives, landing, kept: (kept, at), .. } = transfer;
        for flow in sends.iter().filter(|flow| !flow.range.is_empty()) {
            let mut bytes = Vec::new();
            source.append_to(&mut bytes, &flow.range)?;
            self.push(flow.pe, |connection| &connection.flows, bytes);
        }
        for flow in receives.iter().filter(|flow| !flow.range.is_empty()) {
            let bytes = self.pop(flow.pe, |connection| &connection.flows).await;
            assert_eq!(bytes.len(), flow.range.len(), "the ends of a flow disagree");
            landing.apply(target, flow.range.start, bytes[..].into())?;
        }
        if kept.is_empty() { Ok(()) } else { target.copy_from(at, source, &kept) }
    }

    fn pin<'a>(&self, buffer: &Buffer<'a>, bytes: usize) -> Buffer<'a> {
        let found = buffer.find_in(&self.job.network.heap, bytes);
        found.map_or(buffer.clone(), |(block, origin)| Buffer::Heap { block, origin })
    }

    fn scratch(&self, bytes: usize) -> Result<Arc<Block>> {
        assert!(bytes <= BLOCK_BYTES);
        let block = self.take_block();
        self.scratch.borrow_mut().push(block.clone());
        Ok(block)
    }

    fn peer_memory(&self, pe: u32, offset: usize, len: usize) -> Result<Span<'_>> {
        let Job { hosts, network, .. } = self.job;
        assert_eq!(hosts[(pe - FIRST_PE) as usize], hosts[self.rank], "a member read another host's memory");
        network.heap.mapping().span().slice(offset, len)
    }

    /// Lets the others run, which shows up any missing barrier.
    async fn spend(&self, _bytes: usize) {
        self.job.runnable.borrow_mut().push(self.rank);
        let mut yielded = false;
        poll_fn(|_| if std::mem::replace(&mut yielded, true) { Poll::Ready(()) } else { Poll::Pending }).await
    }

    fn begin_large_step(&self) {}

    /// The blocks go to whichever member asks next, so a peer that still used one would get wrong results.
    fn end_step(&self) {
        self.job.network.spare.borrow_mut().append(&mut self.scratch.borrow_mut());
    }
}
