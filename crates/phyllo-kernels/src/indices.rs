//! Indices as users pass them, checked and brought to one type.

use crate::multiversion::multiversion;
use crate::prefetch::prefetch;
use crate::span::ConstSpan;
use crate::{DType, Result, bail, with_dtype};

/// Adding 2⁵² to a smaller number rounds it to an integer, which is then in the low bits of the sum.
const ROUNDER: f64 = (1u64 << 52) as f64;
/// Indices are copied in blocks of this size, so that none can change between its check and its use.
const COPY_BYTES: usize = 1024;
/// The prefetch distance. A batch is read a block at a time, and the hardware prefetcher stops at the end of a page.
const PREFETCH_BYTES: usize = 8 << 10;

/// Indices of one type, into `len` elements that start at `begin`.
#[derive(Clone, Copy)]
pub struct Indices {
    pub dtype: DType,
    pub begin: u64,
    pub len: u64,
}

#[inline(always)]
fn values<const N: usize, T>(bytes: &[u8], parse: impl Fn([u8; N]) -> T) -> impl Iterator<Item = T> {
    bytes.as_chunks::<N>().0.iter().map(move |&chunk| parse(chunk))
}

impl Indices {
    /// The loops have no early exit, so that they vectorise.
    #[inline(always)]
    fn all_valid(self, bytes: &[u8]) -> bool {
        let Some(last) = self.len.checked_sub(1) else { return bytes.is_empty() };
        match self.dtype {
            DType::U32 | DType::I32 => {
                let last = last.min(if self.dtype == DType::U32 { u32::MAX } else { i32::MAX as u32 }.into()) as u32;
                values(bytes, u32::from_ne_bytes).fold(0, |bad, index| bad | u32::from(index > last)) == 0
            }
            DType::U64 | DType::I64 => {
                values(bytes, u64::from_ne_bytes).fold(0, |signs, index| signs | index | last.wrapping_sub(index)) >> 63
                    == 0
            }
            DType::F64 => {
                let valid = |index: f64| (index >= 0.0) & (index <= last as f64) & (index + ROUNDER - ROUNDER == index);
                values(bytes, f64::from_ne_bytes).fold(0, |bad, index| bad | u64::from(!valid(index))) == 0
            }
            _ => false,
        }
    }

    /// `first` is the position of these indices in their batch, for the error's message.
    pub fn check(self, bytes: ConstSpan<'_>, first: usize) -> Result<()> {
        multiversion!(self.each_checked(bytes, first, |_| {}))
    }

    /// Checks the indices, and fills `wide` with them, counted from the start of the whole array.
    pub fn widen(self, bytes: ConstSpan<'_>, first: usize, wide: &mut Vec<u64>) -> Result<()> {
        let (begin, zero) = (self.begin, ROUNDER.to_bits());
        wide.clear();
        wide.reserve(bytes.len() / self.dtype.width());
        multiversion!(self.each_checked(
            bytes,
            first,
            #[inline(always)]
            |block| match self.dtype {
                DType::U32 | DType::I32 => wide.extend(values(block, u32::from_ne_bytes).map(|i| u64::from(i) + begin)),
                DType::F64 =>
                    wide.extend(values(block, f64::from_ne_bytes).map(|i| (i + ROUNDER).to_bits() - zero + begin)),
                _ => wide.extend(values(block, u64::from_ne_bytes).map(|index| index + begin)),
            }
        ))
    }

    #[inline(always)]
    fn each_checked(self, bytes: ConstSpan<'_>, first: usize, mut user: impl FnMut(&[u8])) -> Result<()> {
        let mut copy = [0; COPY_BYTES];
        for start in (0..bytes.len()).step_by(COPY_BYTES) {
            let len = COPY_BYTES.min(bytes.len() - start);
            bytes.read(start, &mut copy[..len])?;
            for line in (0..len).step_by(64) {
                prefetch::<false>(bytes.start().as_ptr().wrapping_add(start + line + PREFETCH_BYTES));
            }
            if !self.all_valid(&copy[..len]) {
                return self.refuse(&copy[..len], first + start / self.dtype.width());
            }
            user(&copy[..len]);
        }
        Ok(())
    }

    /// Names the first bad index of a block that has one.
    #[cold]
    fn refuse(self, block: &[u8], first: usize) -> Result<()> {
        let mut indices = (first..).zip(block.chunks_exact(self.dtype.width()));
        let Some((position, bytes)) = indices.find(|(_, bytes)| !self.all_valid(bytes)) else {
            bail!(Tensor, "the indices of a batch end in a partial one");
        };
        let index = with_dtype!(self.dtype, T => bytemuck::pod_read_unaligned::<T>(bytes).to_string());
        if self.dtype == DType::F64 && bytemuck::pod_read_unaligned::<f64>(bytes).fract() != 0.0 {
            let index = index.replace("inf", "Infinity");
            bail!(Tensor, "index {index}, at position {position} of the batch, is not an integer");
        }
        bail!(
            Tensor,
            "index {index}, at position {position} of the batch, is out of range for a length of {}",
            self.len
        );
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::{Pod, cast_slice};

    use super::*;

    fn widen<T: Pod>(dtype: DType, len: u64, indices: &[T]) -> Result<Vec<u64>> {
        let mut wide = Vec::new();
        Indices { dtype, begin: 10, len }.widen(cast_slice::<T, u8>(indices).into(), 100, &mut wide).map(|()| wide)
    }

    #[test]
    fn every_type_widens() {
        assert_eq!(widen(DType::U32, 1 << 40, &[0, u32::MAX]).unwrap(), [10, u64::from(u32::MAX) + 10]);
        assert_eq!(widen(DType::I32, 3, &[2, 0]).unwrap(), [12, 10]);
        assert_eq!(widen(DType::I64, 1 << 40, &[1i64 << 39]).unwrap(), [(1 << 39) + 10]);
        assert_eq!(widen(DType::F64, 1 << 40, &[-0.0, 5e11]).unwrap(), [10, 500_000_000_010]);
    }

    #[test]
    fn a_bad_index_is_named() {
        let problems = [
            (widen(DType::U32, 3, &[2, 3]), "index 3, at position 101 of the batch, is out of range"),
            (widen(DType::U32, 300, &Vec::from_iter(0..400u32)), "index 300, at position 400"),
            (widen(DType::U32, 0, &[0]), "index 0, at position 100"),
            (widen(DType::I32, 1 << 40, &[-1]), "index -1,"),
            (widen(DType::I64, 3, &[i64::MIN]), "index -9223372036854775808,"),
            (widen(DType::U64, 3, &[3u64]), "index 3,"),
            (widen(DType::F64, 3, &[1.5]), "index 1.5, at position 100 of the batch, is not an integer"),
            (widen(DType::F64, 3, &[f64::NAN]), "index NaN,"),
            (widen(DType::F64, 3, &[-1.0]), "index -1,"),
        ];
        for (result, expected) in problems {
            let message = result.unwrap_err().to_string();
            assert!(message.starts_with(expected), "{message}");
        }
    }
}
