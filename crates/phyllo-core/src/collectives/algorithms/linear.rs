//! Linear algorithms: every part goes straight from its sender to its receiver, all at once. That is one round, in
//! which a member sends up to P − 1 parts. Within a host, the receivers of one part read a single copy of it.
//! Every `tree` here is by rank.

use std::ops::Range;

use super::operation::{Array, Parts};
use super::tree::Tree;
use crate::Result;
use crate::collectives::p2p::{Flow, P2p, Transfer};

pub async fn broadcast(p2p: &impl P2p, tree: &Tree, data: &Array<'_>, root: usize) -> Result<()> {
    let sends = flows(tree, |_| 0..if tree.place == root { data.bytes } else { 0 });
    let receives = flows(tree, |rank| 0..if rank == root { data.bytes } else { 0 });
    p2p.transfer(Transfer { senders: tree.size(), ..Transfer::new(&data.buffer, sends, &data.buffer, receives) }).await
}

/// An allgather, a gather, a scatter or an alltoall.
pub async fn deliver(p2p: &impl P2p, tree: &Tree, parts: &Parts<'_>) -> Result<()> {
    let (mut outgoing, incoming) = (vec![0..0; tree.size()], parts.incoming());
    for (receiver, range) in parts.outgoing(tree.place) {
        match receiver {
            Some(rank) => outgoing[rank] = range,
            None => outgoing.fill(range),
        }
    }
    let [sends, receives] = [&outgoing, &incoming].map(|ranges| flows(tree, |rank| ranges[rank].clone()));
    let end = |ranges: &[Range<usize>]| ranges.iter().map(|range| range.end).max().unwrap_or(0);
    let (source, target) = (&p2p.pin(&parts.source, end(&outgoing)), &p2p.pin(&parts.target, end(&incoming)));
    let kept = (parts.own(tree.place)?, incoming[tree.place].start);
    p2p.transfer(Transfer { senders: tree.size(), kept, ..Transfer::new(source, sends, target, receives) }).await
}

/// A flow for each other member. Each member starts with a different one, so that none is swamped.
fn flows(tree: &Tree, range_of: impl Fn(usize) -> Range<usize>) -> Vec<Flow> {
    let others = (1..tree.size()).map(|distance| (tree.place + distance) % tree.size());
    others.map(|rank| Flow { pe: tree.pes[rank], range: range_of(rank) }).collect()
}
