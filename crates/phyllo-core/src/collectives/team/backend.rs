//! The seam between a team and whatever moves its data.

use crate::Result;
use crate::collectives::algorithms::{Hierarchy, Operation, Outcome, Selector};
use crate::collectives::check::Signature;
use crate::collectives::p2p::P2p;

/// Runs one team's collectives, one step at a time. `Team` keeps their order and their history.
pub trait Backend {
    /// Compares the members' signatures, and runs the operation only if they agree and none has `FAULT`. It must return
    /// on all members even if their operations differ. An error leaves the members out of step for good.
    fn run(&self, signature: &Signature, operation: &Operation<'_>) -> impl Future<Output = Result<Outcome>>;

    /// Every member makes the same choice, between two steps.
    fn set_hierarchy(&self, hierarchy: Hierarchy);
}

/// Phyllo's own algorithms, over any point-to-point transport.
pub struct Builtin<P> {
    pub p2p: P,
    pub selector: Selector,
}

impl<P: P2p> Backend for Builtin<P> {
    #[inline]
    fn run(&self, signature: &Signature, operation: &Operation<'_>) -> impl Future<Output = Result<Outcome>> {
        self.selector.run(&self.p2p, signature, operation)
    }

    fn set_hierarchy(&self, hierarchy: Hierarchy) {
        self.selector.hierarchy.set(hierarchy);
    }
}
