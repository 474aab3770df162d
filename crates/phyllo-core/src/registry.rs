//! Objects that JavaScript knows by number.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustc_hash::FxHashMap;

use crate::{Result, bail};

/// A number for an object, a task or a request. It is never reused, even by a later world, so a stale one can only
/// give an error.
pub fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub struct Registry<T>(RefCell<FxHashMap<u64, Rc<T>>>);

impl<T> Default for Registry<T> {
    fn default() -> Self {
        Registry(RefCell::default())
    }
}

impl<T> Registry<T> {
    pub fn insert(&self, value: T) -> u64 {
        let id = next_id();
        self.0.borrow_mut().insert(id, Rc::new(value));
        id
    }

    #[inline]
    pub fn get(&self, id: u64) -> Result<Rc<T>> {
        match self.0.borrow().get(&id) {
            Some(value) => Ok(value.clone()),
            None => bail!(Runtime, "this object has been freed"),
        }
    }

    pub fn remove(&self, id: u64) {
        self.0.borrow_mut().remove(&id);
    }
}
