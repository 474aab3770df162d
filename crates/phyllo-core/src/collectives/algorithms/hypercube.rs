//! The hypercube (store-and-forward) alltoall, for small parts. From the top of the tree down, each member hands
//! the other child the parts that are meant for it. It takes L rounds, and sends half of P parts in each.

use super::parts;
use super::tree::Tree;
use crate::Result;
use crate::collectives::p2p::P2p;

/// Takes this member's labelled parts, and returns those that are meant for it. `tree` is by rank.
pub async fn route(p2p: &impl P2p, tree: &Tree, mut held: Vec<u8>) -> Result<Vec<u8>> {
    for level in tree.levels.iter().rev() {
        let (mut kept, mut leaving) = (Vec::new(), Vec::new());
        parts::for_each(&held, level.from, |label, part| {
            if level.own.contains(&(label.receiver as usize)) { &mut kept } else { &mut leaving }.extend(part);
            Ok(())
        })?;
        p2p.send(level.from, &leaving)?;
        for &pe in &level.to {
            let keep = |theirs: &[u8]| {
                kept.extend_from_slice(theirs);
                Ok(())
            };
            p2p.receive(pe, keep).await?;
        }
        held = kept;
    }
    Ok(held)
}
