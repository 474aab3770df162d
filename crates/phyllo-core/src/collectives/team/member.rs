//! One member's handle to a team, with the collectives that Rust code calls.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use bytemuck::Pod;
use phyllo_kernels::element::Element;
use phyllo_kernels::reduce::{ReduceOp, Reduction};
use phyllo_kernels::span::Span;

use super::backend::{Backend, Builtin};
use crate::collectives::algorithms::{Array, Operation, Outcome, Parts, Pattern, inbox_bytes};
use crate::collectives::check::signature::{DELIVERY, EXCLUSIVE, FAULT, FLAT};
use crate::collectives::check::{self, Collective, History, Signature};
use crate::collectives::p2p::{Buffer, Endpoint};
use crate::comm::{Comm, Reply};
use crate::{DType, Result, bail};

/// All members make the same calls in the same order, and await each before the next. If they disagree about a call,
/// it fails on all of them, and the team can go on.
pub struct Team<B = Builtin<Endpoint>> {
    pub backend: B,
    /// The team's number, which is the same on all members.
    pub(super) context: u64,
    /// World PEs, by rank.
    pub(super) pes: Vec<u32>,
    rank: usize,
    pub history: Arc<History>,
    /// The running collective's place in the team's order, from 1. A collective may take several steps.
    pub sequence: Cell<u64>,
    /// This member's signature in the call that was last refused, from which the caller can explain the refusal.
    pub refused: Cell<Option<Signature>>,
    /// By rank, the replies to the last inquiry.
    inquiry: RefCell<Vec<Reply>>,
}

impl<B: Backend> Team<B> {
    pub fn new(backend: B, context: u64, pes: Vec<u32>, rank: usize, history: Arc<History>) -> Team<B> {
        let (sequence, refused, inquiry) = Default::default();
        Team { backend, context, pes, rank, history, sequence, refused, inquiry }
    }

    pub fn rank(&self) -> usize {
        self.rank
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.pes.len()
    }

    /// Runs one step, and records it for stall reports.
    #[inline]
    pub async fn step(&self, signature: &Signature, operation: &Operation<'_>) -> Result<Outcome> {
        if signature.root as usize >= self.size() {
            bail!(Topology, "there is no PE {} in a team of {}", signature.root, self.size());
        }
        self.history.check()?;
        // Stall reports compare the members' counts of steps, so one that some members skip is not counted.
        let is_counted = !matches!(operation, Operation::ExchangeArrays { .. });
        if is_counted {
            self.history.begin_step(self.sequence.get(), signature);
        }
        let outcome = self.backend.run(signature, operation).await?;
        if is_counted {
            self.history.end_step();
        }
        Ok(outcome)
    }

    /// As `step`, but a refusal is an error.
    async fn call(&self, signature: Signature, operation: Operation<'_>) -> Result<Outcome> {
        self.refused.take();
        let outcome = self.step(&signature, &operation).await?;
        if outcome == Outcome::Refused {
            self.refused.set(Some(signature));
            bail!(Parallelism, "the members of a team disagree about a collective, or one of them has failed");
        }
        Ok(outcome)
    }

    /// MPI_Barrier, which fails on all members if `attempt` is an error on any. It does not wait for messages or
    /// one-sided operations.
    pub async fn agree<T>(&self, attempt: Result<T>) -> Result<T> {
        let signature = Signature::new(Collective::Barrier).with(if attempt.is_ok() { 0 } else { FAULT });
        match self.call(signature, Operation::Barrier).await {
            Err(error) if attempt.is_ok() || self.refused.get().is_none() => Err(error),
            _ => attempt,
        }
    }

    /// MPI_Allreduce, in place.
    pub async fn allreduce<T: Element>(&self, data: &mut [T], op: ReduceOp) -> Result<()> {
        let signature = Signature::new(Collective::Allreduce).of_elements(T::DTYPE, data.len()).reducing(op);
        let (data, reduction) = (borrow(data), Reduction::new(T::DTYPE, op)?);
        self.call(signature, Operation::Reduce { data, reduction, root: None }).await.map(drop)
    }

    /// MPI_Scan or MPI_Exscan, in place. An exclusive scan gives rank 0 the operator's identity.
    pub async fn scan<T: Element>(&self, data: &mut [T], op: ReduceOp, exclusive: bool) -> Result<()> {
        let signature = Signature::new(Collective::Scan).of_elements(T::DTYPE, data.len()).reducing(op);
        let signature = signature.with(if exclusive { EXCLUSIVE } else { 0 });
        let (data, reduction) = (borrow(data), Reduction::new(T::DTYPE, op)?);
        self.call(signature, Operation::Scan { data, reduction, exclusive }).await.map(drop)
    }

    /// MPI_Allgatherv. Returns all members' elements in the order of their ranks, and how many came from each.
    pub async fn allgather<T: Pod>(&self, data: &[T]) -> Result<(Vec<T>, Vec<usize>)> {
        let (width, inbox) = (size_of::<T>(), inbox_bytes(self.size()));
        let signature = Signature::new(Collective::Allgather).of_elements(DType::U8, width).with(FLAT);
        let (mut own, mut all) = (data.to_vec(), vec![T::zeroed(); inbox.div_ceil(width)]);
        let (source, received) = (Span::of(&mut own), vec![Cell::new(0); self.size()]);
        let (pattern, sent, received) = (Pattern::Allgather, &[source.len()][..], &received[..]);
        let (source, target) = (Buffer::Borrowed(source), borrow(&mut all).buffer);
        let parts = &Parts { pattern, source: source.clone(), sent, target, received };
        let outcome = self.call(signature, Operation::AnnounceParts { parts, inbox, room: usize::MAX }).await?;
        let counts = Vec::from_iter(received.iter().map(|bytes| bytes.get() / width));
        all.resize(counts.iter().sum(), T::zeroed());
        if outcome == Outcome::Announced {
            let parts = &Parts { pattern, source, sent, target: borrow(&mut all).buffer, received };
            self.call(signature.with(DELIVERY), Operation::DeliverParts(parts)).await?;
        }
        Ok((all, counts))
    }

    /// An allgather with an array for each rank, whose length all members know. This member's holds what it sends.
    pub async fn allgather_arrays(&self, arrays: &[Array<'_>]) -> Result<()> {
        self.check_count(arrays)?;
        let signature = Signature::new(Collective::Allgather).with(DELIVERY);
        self.call(signature, Operation::AllgatherArrays(arrays)).await.map(drop)
    }

    /// MPI_Alltoallw, without a member's own part and with no check. Only members that send or receive need call it.
    pub async fn exchange_arrays(&self, sources: &[Array<'_>], targets: &[Array<'_>]) -> Result<()> {
        self.check_count(sources).and(self.check_count(targets))?;
        let signature = Signature::new(Collective::Alltoall).with(DELIVERY);
        self.call(signature, Operation::ExchangeArrays { sources, targets }).await.map(drop)
    }

    fn check_count(&self, arrays: &[Array<'_>]) -> Result<()> {
        if arrays.len() != self.size() {
            bail!(Tensor, "a collective needs an array for each of {} PEs, but has {}", self.size(), arrays.len());
        }
        Ok(())
    }

    /// Asks every member for a report of its last collectives.
    pub fn inquire(&self, comm: &Comm) -> Result<()> {
        let replies = self.pes.iter().map(|&pe| check::inquire(comm, self.context, pe));
        self.inquiry.replace(replies.collect::<Result<_>>()?);
        Ok(())
    }

    /// By rank, the reports that have come since the last call.
    pub fn take_reports(&self, comm: &Comm) -> Vec<Option<String>> {
        comm.progress();
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        self.inquiry.borrow().iter().map(|reply| reply.take().ok()?.map(text)).collect()
    }

    /// Makes the team's collectives fail on all members from now on, unless another member has done so already.
    pub fn abandon(&self, comm: &Comm, message: &str, culprits: &[u32]) -> Result<()> {
        self.history.check().map_or(Ok(()), |()| check::abandon(comm, self.context, &self.pes, message, culprits))
    }
}

fn borrow<T: Pod>(elements: &mut [T]) -> Array<'_> {
    Array { bytes: size_of_val(elements), buffer: Buffer::Borrowed(Span::of(elements)) }
}
