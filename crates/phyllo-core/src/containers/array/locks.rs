//! How an array uses the readers-writer locks of its parts, which their owners' `rma::Service`s keep.

use std::cell::RefCell;
use std::collections::VecDeque;

use super::kind::ArrayKind;
use crate::Result;
use crate::memory::window::Part;
use crate::rma::request::LockMode;
use crate::rma::{Epoch, HeldLocks};

/// What an indivisible operation locks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Nothing,
    /// Each part that it touches, one after another.
    Part,
    /// All the parts together, which is the global lock.
    Array,
}

pub struct Locks {
    pub scope: Scope,
    /// What JavaScript's `read` and `write` bodies hold, oldest first.
    pub held_by_bodies: RefCell<VecDeque<HeldLocks>>,
}

impl Locks {
    pub fn new(kind: ArrayKind) -> Locks {
        let scope = match kind {
            ArrayKind::LocalLock => Scope::Part,
            ArrayKind::GlobalLock => Scope::Array,
            _ => Scope::Nothing,
        };
        Locks { scope, held_by_bodies: RefCell::default() }
    }

    pub fn mode(&self, writes: bool) -> LockMode {
        match (self.scope, writes) {
            (Scope::Nothing, _) => LockMode::None,
            (_, false) => LockMode::Shared,
            (_, true) => LockMode::Exclusive,
        }
    }
}

/// Takes the global lock. A writer that holds the first part's lock is alone, and asks for the rest at once. Readers ask
/// in order: otherwise each of two could queue behind a write that waits for the other.
pub async fn lock_all(epoch: &mut Epoch<'_>, parts: &[Part], writes: bool) -> Result<()> {
    let (in_order, at_once) = parts.split_at(if writes { 1 } else { parts.len() });
    for part in in_order.chunks(1) {
        epoch.lock(part).await?;
    }
    epoch.lock(at_once).await
}
