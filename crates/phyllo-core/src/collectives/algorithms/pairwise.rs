//! The pairwise exchange, for parts that are separate arrays. In round d, a member sends to the rank d ahead of its
//! own and receives from the rank d behind. It takes P − 1 rounds, and sends each part once.

use super::operation::Array;
use super::tree::Tree;
use crate::Result;
use crate::collectives::p2p::{Flow, P2p, Transfer};

/// Sends `source_for(rank)` to each other rank, and fills that rank's entry of `targets`. `tree` is by rank.
pub async fn exchange<'a>(
    p2p: &impl P2p,
    tree: &Tree,
    source_for: impl Fn(usize) -> &'a Array<'a>,
    targets: &[Array<'_>],
) -> Result<()> {
    let (rank, size) = (tree.place, tree.size());
    for distance in 1..size {
        let (to, from) = ((rank + distance) % size, (rank + size - distance) % size);
        let (source, target) = (source_for(to), &targets[from]);
        if source.bytes + target.bytes > 0 {
            let flow = |rank: usize, array: &Array<'_>| vec![Flow { pe: tree.pes[rank], range: 0..array.bytes }];
            let pinned = source.pinned(p2p).buffer;
            let transfer = Transfer::new(&pinned, flow(to, source), &target.buffer, flow(from, target));
            p2p.transfer(Transfer { senders: size, ..transfer }).await?;
        }
    }
    Ok(())
}
