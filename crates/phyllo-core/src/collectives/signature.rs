//! What every member must agree on. The codes are those of `src/collectives/signature.ts`.

use bytemuck::{Pod, Zeroable};

use crate::{DType, Result, bail};
use phyllo_kernels::reduce::Reduction;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Collective {
    /// One that JavaScript composes. Its length is a hash of its name and arguments.
    Named,
    Barrier,
    Allreduce,
    Reduce,
    Scan,
    BroadcastInto,
    ReduceScatter,
    Broadcast,
    Allgather,
    Gather,
    Scatter,
    Alltoall,
    /// A later step of the last three, with no header. Its root is the distance to the partners.
    Pair,
}

impl Collective {
    /// Whether members send bytes whose lengths the others do not know.
    #[inline]
    pub fn carries_parts(self) -> bool {
        self as u8 >= Collective::Broadcast as u8
    }
}

/// The data is in the registers.
pub const SCALAR: u32 = 1 << 16;
pub const EXCLUSIVE: u32 = 1 << 17;
/// The step that moves parts which were too large for the first.
pub const SECOND: u32 = 1 << 18;
/// Some member has an error, or differs from another.
pub const FAULT: u32 = 1 << 24;
/// Some member's parts are too large to travel with the header.
pub const LARGE: u32 = 1 << 25;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Signature {
    /// The collective in 8 bits, the element type and the operator in 4 each, then flags.
    pub code: u32,
    pub root: u32,
    /// In elements.
    pub length: u64,
}

impl Signature {
    #[inline]
    pub(super) fn collective(self) -> Result<Collective> {
        use Collective::*;
        const ALL: [Collective; 13] = [
            Named,
            Barrier,
            Allreduce,
            Reduce,
            Scan,
            BroadcastInto,
            ReduceScatter,
            Broadcast,
            Allgather,
            Gather,
            Scatter,
            Alltoall,
            Pair,
        ];
        match ALL.get(self.code as usize & 0xff) {
            Some(&collective) => Ok(collective),
            None => bail!(Runtime, "{} is not the code of a collective", self.code & 0xff),
        }
    }

    #[inline]
    pub(super) fn dtype(self) -> Result<DType> {
        let code = self.code >> 8 & 0xf;
        DType::ALL.get(code as usize).map_or_else(|| DType::from_code(code), |&dtype| Ok(dtype))
    }

    #[inline]
    pub(super) fn reduction(self) -> Result<Reduction> {
        Reduction::new(self.dtype()?, self.code >> 12 & 0xf)
    }

    #[inline]
    pub(super) fn bytes(self) -> Result<usize> {
        Ok((self.length as usize).saturating_mul(self.dtype()?.width()))
    }

    #[inline]
    pub(super) fn has(self, flag: u32) -> bool {
        self.code & flag != 0
    }

    #[inline]
    pub(super) fn is_faulty(self) -> bool {
        self.has(FAULT)
    }

    /// What two groups of members know together.
    #[inline]
    pub(super) fn merge(self, other: Signature) -> Signature {
        let alike = (self.code ^ other.code) & !LARGE == 0 && (self.root, self.length) == (other.root, other.length);
        Signature { code: self.code | other.code & LARGE | if alike { 0 } else { FAULT }, ..self }
    }
}
