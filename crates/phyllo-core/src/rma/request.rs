//! The frames that ask a target to access its memory: a `Header`, and then any data.

use bytemuck::{Pod, Zeroable};
use phyllo_kernels::element::Op;
use phyllo_kernels::strided::Shape;
use phyllo_kernels::update::Update;

use crate::memory::heap::BlockId;
use crate::memory::window::Part;
use crate::transport::MAX_BODY;
use crate::{DType, Error, Kind, Result};

/// The data follows. Neither side's elements are torn if `word` is their size.
pub(super) const PUT: u8 = 0;
pub(super) const GET: u8 = 1;
/// Applies `op` to consecutive elements. One operand for each follows.
pub(super) const ACCUMULATE: u8 = 2;
/// Updates elements by their offsets. Those follow, and then three columns: operations, operands and expected values.
pub(super) const INDEXED: u8 = 3;
/// Reduces consecutive elements by `op`. The reply is a `fold::Total`.
pub(super) const FOLD: u8 = 4;
/// Gets its reply when the lock is granted.
pub(super) const LOCK: u8 = 5;
/// Ends or withdraws the `LOCK` that `lock_request` numbers. It gets no reply.
pub(super) const UNLOCK: u8 = 6;

/// The most data in one request or reply. It is a multiple of every element's size, and leaves room for the header
/// and for three columns of one value.
pub const MAX_DATA: usize = MAX_BODY - 128;
const _: () = assert!(size_of::<Header>() + 1 + 8 + 8 <= MAX_BODY - MAX_DATA);

/// How a part's readers-writer lock is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum LockMode {
    None,
    Shared,
    Exclusive,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Header {
    pub block: BlockId,
    /// In bytes. The target reads only the length and its own side.
    pub shape: Shape,
    pub lock_request: u64,
    pub tolerance: f64,
    pub action: u8,
    /// A `LockMode`. Any request but `LOCK` holds the lock only while it is executed.
    pub lock: u8,
    pub word: u8,
    pub dtype: u8,
    pub op: u8,
    pub atomic: u8,
    /// 1 if the reply to `INDEXED` has the previous values.
    pub fetch: u8,
    /// The `DType` of the offsets of `INDEXED`.
    pub offset_type: u8,
    /// For each column of `INDEXED`, 1 if it has a value for each entry, and 0 if it has one for all.
    pub varies: [u8; 3],
    pub padding: [u8; 5],
}

impl Header {
    pub fn new(part: Part, action: u8) -> Header {
        Header { block: part.block(), action, ..Header::zeroed() }
    }

    /// The header, and `data` zeros after it.
    pub fn request(&self, data: usize) -> Request {
        let mut bytes = vec![0; size_of::<Header>() + data];
        bytes[..size_of::<Header>()].copy_from_slice(bytemuck::bytes_of(self));
        Request(bytes)
    }

    pub fn parse(frame: &[u8]) -> Result<(Header, &[u8])> {
        let (header, data) = frame.split_at_checked(size_of::<Header>()).ok_or_else(corrupt)?;
        Ok((bytemuck::pod_read_unaligned(header), data))
    }
}

pub struct Request(pub(super) Vec<u8>);

impl Request {
    /// For `len` bytes of elements from the byte `offset`. The caller writes the operands to `data_mut`.
    pub fn accumulate(part: Part, offset: usize, len: usize, dtype: DType, op: Op, atomic: bool) -> Request {
        let (shape, dtype, op, atomic) = (Shape::contiguous(len, 0, offset), dtype as u8, op as u8, atomic.into());
        Header { shape, dtype, op, atomic, ..Header::new(part, ACCUMULATE) }.request(len)
    }

    pub fn fold(part: Part, offset: usize, len: usize, dtype: DType, op: Op) -> Request {
        let shape = Shape::contiguous(len, 0, offset);
        Header { shape, dtype: dtype as u8, op: op as u8, ..Header::new(part, FOLD) }.request(0)
    }

    /// For the entries of `update` at `positions`, whose elements lie at `offsets` in the part.
    pub fn indexed(part: Part, update: &Update<'_>, offsets: &[u64], positions: &[usize]) -> Request {
        let (width, offset_type) = (update.dtype.width(), offset_type(part.len, update.dtype));
        let header = Header {
            shape: Shape::contiguous(offsets.len() * width, 0, 0),
            tolerance: update.tolerance,
            dtype: update.dtype as u8,
            atomic: update.atomic.into(),
            fetch: (!update.results.is_empty()).into(),
            offset_type: offset_type as u8,
            varies: [update.ops, update.operands, update.expected].map(|column| column.varies().into()),
            ..Header::new(part, INDEXED)
        };
        let Request(mut bytes) = header.request(0);
        bytes.reserve(MAX_BODY - MAX_DATA + offsets.len() * indexed_entry_bytes(part.len, update));
        match offset_type {
            DType::U32 => bytes.extend(offsets.iter().flat_map(|&offset| (offset as u32).to_ne_bytes())),
            _ => bytes.extend_from_slice(bytemuck::cast_slice(offsets)),
        }
        for (column, width) in [(update.ops, 1), (update.operands, width), (update.expected, width)] {
            column.gather(positions, width, &mut bytes);
        }
        Request(bytes)
    }

    pub fn data_mut(&mut self) -> &mut [u8] {
        &mut self.0[size_of::<Header>()..]
    }
}

/// What one entry adds to an indexed request or to its reply, whichever is more, for a part of `part_bytes`.
pub fn indexed_entry_bytes(part_bytes: u64, update: &Update<'_>) -> usize {
    let [ops, operands, expected] = [update.ops, update.operands, update.expected].map(|c| usize::from(c.varies()));
    let width = update.dtype.width();
    width.max(offset_type(part_bytes, update.dtype).width() + ops + (operands + expected) * width)
}

/// Offsets travel in 4 bytes where they fit.
fn offset_type(part_bytes: u64, dtype: DType) -> DType {
    if part_bytes <= (dtype.width() as u64) << 32 { DType::U32 } else { DType::U64 }
}

#[cold]
pub fn corrupt() -> Error {
    Error::new(Kind::Communication, "a frame of a one-sided operation is corrupt")
}
