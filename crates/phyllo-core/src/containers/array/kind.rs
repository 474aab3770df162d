//! The kinds of array.

use phyllo_kernels::coded_enum;

use crate::{Result, bail};

coded_enum! {
    "array-kind",
    /// What keeps racing operations apart.
    pub enum ArrayKind { Atomic, Unsafe, ReadOnly, LocalLock, GlobalLock }
}

impl ArrayKind {
    pub fn from_code(code: u32) -> Result<ArrayKind> {
        match ArrayKind::ALL.get(code as usize) {
            Some(&kind) => Ok(kind),
            None => bail!(Tensor, "{code} is not the code of a kind of array"),
        }
    }
}
