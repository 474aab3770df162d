//! What every member must agree on. Each collective starts by exchanging its signature.

use bytemuck::{Pod, Zeroable};
use phyllo_kernels::reduce::{ReduceOp, Reduction};

use crate::{DType, Error, Kind, Result, bail};

phyllo_kernels::coded_enum! {
    "collective",
    pub enum Collective {
        /// One that is composed of others, such as `Region.create`. Its length is a hash of its name and arguments.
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
    }
}

impl Collective {
    /// Whether members send parts whose lengths the others do not know.
    #[inline]
    pub fn has_parts(self) -> bool {
        self as u8 >= Collective::Broadcast as u8
    }
}

const COLLECTIVE_MASK: u32 = 0xff;
const FIELD_MASK: u32 = 0xf;
const TYPE_SHIFT: u32 = 8;
const OP_SHIFT: u32 = 12;

/// The data is one number or bigint, and not an array.
pub const SCALAR: u32 = 1 << 16;
pub const EXCLUSIVE: u32 = 1 << 17;
/// The second step of a collective whose parts were too large to travel with the first.
pub const DELIVERY: u32 = 1 << 18;
/// The parts are elements of one type, and not serialized values.
pub const FLAT: u32 = 1 << 19;
const BIGINT: u32 = 1 << 20;
/// Some member has an error, or differs from another.
pub const FAULT: u32 = 1 << 24;
/// Some member's parts do not travel with the signature. Members may differ in this flag.
pub const WITHHELD: u32 = 1 << 25;
/// Some member's data lies outside the heap, where local peers cannot read it. Members may differ in this flag.
pub const PRIVATE: u32 = 1 << 26;

phyllo_kernels::typescript_constants!(
    "collective",
    COLLECTIVE_MASK,
    FIELD_MASK,
    TYPE_SHIFT,
    OP_SHIFT,
    SCALAR,
    EXCLUSIVE,
    DELIVERY,
    FLAT,
    BIGINT,
    FAULT
);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Signature {
    /// The collective in 8 bits, the element type and the operator in 4 each, then the flags.
    pub code: u32,
    pub root: u32,
    /// In elements.
    pub length: u64,
}

impl Signature {
    pub fn new(collective: Collective) -> Signature {
        Signature { code: collective as u32, ..Signature::default() }
    }

    pub fn of_elements(self, dtype: DType, length: usize) -> Signature {
        Signature { length: length as u64, ..self.with((dtype as u32) << TYPE_SHIFT) }
    }

    pub fn reducing(self, op: ReduceOp) -> Signature {
        self.with((op as u32) << OP_SHIFT)
    }

    #[inline]
    pub fn with(self, flags: u32) -> Signature {
        Signature { code: self.code | flags, ..self }
    }

    #[inline]
    pub fn has(self, flag: u32) -> bool {
        self.code & flag != 0
    }

    #[inline]
    pub fn collective(self) -> Result<Collective> {
        match Collective::ALL.get((self.code & COLLECTIVE_MASK) as usize) {
            Some(&collective) => Ok(collective),
            None => bail!(Runtime, "{} is not the code of a collective", self.code & COLLECTIVE_MASK),
        }
    }

    #[inline]
    fn dtype(self) -> Result<DType> {
        DType::from_code(self.code >> TYPE_SHIFT & FIELD_MASK)
    }

    #[inline(always)]
    pub fn reduction(self) -> Result<Reduction> {
        Reduction::new(self.dtype()?, ReduceOp::from_code(self.code >> OP_SHIFT & FIELD_MASK)?)
    }

    #[inline]
    pub fn bytes(self) -> Result<usize> {
        Ok((self.length as usize).saturating_mul(self.dtype()?.width()))
    }

    /// The flags that a member learns from the signature of another group of members: `FAULT` if the two disagree,
    /// and any that the other group has gathered.
    #[inline]
    pub fn compare(&self, other: &Signature) -> u32 {
        const GATHERED: u32 = FAULT | WITHHELD | PRIVATE;
        let alike = (self.code ^ other.code) & !GATHERED == 0 && (self.root, self.length) == (other.root, other.length);
        other.code & GATHERED | if alike { 0 } else { FAULT }
    }
}

/// The error for a frame that breaks a collective's protocol.
#[cold]
pub fn corrupt(pe: u32) -> Error {
    Error::new(Kind::Communication, format!("PE {pe} sent a corrupt frame in a collective")).blaming([pe])
}
