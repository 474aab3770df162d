//! Strided copies. A shape is like a pair of MPI vector datatypes: equal blocks, at one stride on each side.

use bytemuck::{Pod, Zeroable};

use crate::span::{ConstSpan, Span};
use crate::{Result, bail, with_width};

/// Where a shape lies in one buffer.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Side {
    /// The place of the first unit that is moved.
    pub offset: usize,
    /// From the start of one block to the start of the next.
    pub stride: usize,
}

/// Which units a copy moves. They are bytes wherever memory is touched; `in_bytes` converts a shape of elements.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Shape {
    /// How many units are moved. The first and the last block may be partial.
    pub len: usize,
    pub block: usize,
    /// How many units of the first block come before the first that is moved.
    pub skip: usize,
    pub origin: Side,
    pub target: Side,
}

impl Shape {
    /// `count` whole blocks.
    pub fn blocks(block: usize, count: usize, origin: Side, target: Side) -> Shape {
        Shape { len: block.saturating_mul(count), block, skip: 0, origin, target }
    }

    pub fn contiguous(len: usize, origin: usize, target: usize) -> Shape {
        Shape::blocks(len, 1, Side { offset: origin, stride: len }, Side { offset: target, stride: len })
    }

    /// Overflow saturates, which `check` then refuses.
    #[inline]
    pub fn in_bytes(self, width: usize) -> Shape {
        bytemuck::cast(bytemuck::cast::<Shape, [usize; 7]>(self).map(|units| units.saturating_mul(width)))
    }

    #[inline]
    pub fn reversed(self) -> Shape {
        Shape { origin: self.target, target: self.origin, ..self }
    }

    /// The same origin, and a target that starts at 0 and has no gaps.
    #[inline]
    pub fn with_packed_target(self) -> Shape {
        Shape { target: Side { offset: 0, stride: self.block }, ..self }
    }

    /// The units from here to the end of the first block.
    #[inline]
    pub fn first_block_len(self) -> usize {
        self.len.min(self.block.saturating_sub(self.skip))
    }

    #[inline]
    pub fn is_contiguous(self, side: Side) -> bool {
        side.stride == self.block || self.first_block_len() == self.len
    }

    /// What is left after the first `len` units.
    #[inline]
    pub fn after(self, len: usize) -> Shape {
        if len >= self.len {
            return Shape { len: 0, ..self };
        }
        let end = self.skip.wrapping_add(len);
        let (blocks, skip) = (end / self.block, end % self.block);
        let advance = |Side { offset, stride }| {
            let distance = blocks.wrapping_mul(stride).wrapping_add(skip).wrapping_sub(self.skip);
            Side { offset: offset.wrapping_add(distance), stride }
        };
        Shape { len: self.len - len, skip, origin: advance(self.origin), target: advance(self.target), ..self }
    }

    /// Removes and returns the first `limit` units, or all if there are fewer. None if there are none.
    #[inline]
    pub fn split_off(&mut self, limit: usize) -> Option<Shape> {
        let first = Shape { len: self.len.min(limit), ..*self };
        *self = self.after(limit);
        (first.len > 0).then_some(first)
    }

    /// Checks that the origin side lies within a buffer.
    #[inline]
    pub fn check_origin(self, buffer_len: usize) -> Result<()> {
        self.runs()?.try_for_each(|run| run.extent(run.origin, buffer_len).map(drop))
    }

    /// Copies from the origin side of `from` to the target side of `to`. With a `word` above 1, each element of that
    /// many bytes is moved by one access, so that a racing access never sees it torn. `memcpy` does not promise that.
    #[inline]
    pub fn copy(self, from: ConstSpan<'_>, to: Span<'_>, word: usize) -> Result<()> {
        if self.is_contiguous(self.origin) && self.is_contiguous(self.target) {
            let (from, to) = (from.slice(self.origin.offset, self.len)?, to.slice(self.target.offset, self.len)?);
            return if word > 1 {
                copy_words(word, (from, word), (to, word), self.len / word)
            } else {
                to.copy_from(from)
            };
        }
        self.runs()?.try_for_each(|run| run.copy_run(from, to, word))
    }

    /// The shape as up to three runs of equal blocks: a partial block, whole blocks, and another partial block.
    #[inline]
    fn runs(mut self) -> Result<impl Iterator<Item = Run>> {
        if self.len > 0 && self.skip >= self.block {
            bail!(Tensor, "a transfer starts outside its first block");
        }
        Ok(std::iter::from_fn(move || {
            let block = self.first_block_len();
            let count = if self.skip == 0 && block < self.len { self.len / block } else { 1 };
            self.split_off(block * count).map(|Shape { origin, target, .. }| Run { block, count, origin, target })
        }))
    }
}

/// At least one block, of at least one byte.
#[derive(Clone, Copy)]
struct Run {
    block: usize,
    count: usize,
    origin: Side,
    target: Side,
}

impl Run {
    /// The bytes from one side's offset to the end of its last block.
    #[inline]
    fn extent(self, side: Side, buffer_len: usize) -> Result<usize> {
        let extent = (self.count - 1).saturating_mul(side.stride).saturating_add(self.block);
        if side.offset.saturating_add(extent) > buffer_len {
            bail!(Tensor, "a transfer reaches past the end of a buffer of {buffer_len} bytes");
        }
        Ok(extent)
    }

    fn copy_run(self, from: ConstSpan<'_>, to: Span<'_>, word: usize) -> Result<()> {
        let Run { block, count, origin, target } = self;
        let from = from.slice(origin.offset, self.extent(origin, from.len())?)?;
        let to = to.slice(target.offset, self.extent(target, to.len())?)?;
        // A call of `memcpy` for each block of one word would take several times as long.
        if is_aligned(block, (from, origin.stride), (to, target.stride)) {
            return copy_words(block, (from, origin.stride), (to, target.stride), count);
        }
        (0..count).try_for_each(|index| {
            Shape::contiguous(block, index * origin.stride, index * target.stride).copy(from, to, word)
        })
    }
}

/// Whether `word` is the width of an integer, for which every place on both sides is aligned.
#[inline]
fn is_aligned(word: usize, from: (ConstSpan<'_>, usize), to: (Span<'_>, usize)) -> bool {
    let bits = from.0.start().addr().get() | from.1 | to.0.start().addr().get() | to.1;
    matches!(word, 1 | 2 | 4 | 8) && bits & (word - 1) == 0
}

/// Each side is a span and a stride in bytes.
fn copy_words(word: usize, from: (ConstSpan<'_>, usize), to: (Span<'_>, usize), count: usize) -> Result<()> {
    let Some(last) = count.checked_sub(1) else { return Ok(()) };
    from.0.slice(last.saturating_mul(from.1), word).and(to.0.slice(last.saturating_mul(to.1), word))?;
    if !is_aligned(word, from, to) {
        bail!(Tensor, "a buffer is not aligned for elements of {word} bytes");
    }
    let (source, target) = (from.0.start(), to.0.start());
    with_width!(word, T => for index in 0..count {
        // SAFETY: the last word on each side lies in its span, all are aligned, and a `Span` is writable.
        unsafe { target.add(index * to.1).cast::<T>().write_volatile(source.add(index * from.1).cast().read_volatile()) };
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_copy_in_pieces_agrees_with_one_element_at_a_time(
            (block, skip, len) in (1..12usize, 0..12usize, 0..40usize),
            sides in prop::array::uniform2((0..7usize, 0..5usize)),
            (width, whole, limit) in (prop::sample::select(&[1usize, 2, 4, 8][..]), any::<bool>(), 1..50usize),
        ) {
            let [origin, target] = sides.map(|(offset, gap)| Side { offset, stride: block + gap });
            let mut shape = Shape { len, block, skip: skip % block, origin, target };
            let source: Vec<u64> = (1..400u64).map(|index| index.wrapping_mul(0x0123_4567_89ab_cdef)).collect();
            let (source, mut expected, mut copied) = (bytemuck::cast_slice::<u64, u8>(&source), vec![0u8; 3200], [0u64; 400]);
            for unit in shape.skip..shape.skip + len {
                let place = |side: Side| (side.offset + unit / block * side.stride + unit % block - shape.skip) * width;
                expected[place(target)..][..width].copy_from_slice(&source[place(origin)..][..width]);
            }
            while let Some(piece) = shape.split_off(limit) {
                prop_assert!(piece.len <= limit && piece.in_bytes(width).check_origin(source.len()).is_ok());
                piece.in_bytes(width).copy(source.into(), Span::of(&mut copied), if whole { width } else { 1 }).unwrap();
            }
            prop_assert_eq!(bytemuck::cast_slice::<u64, u8>(&copied), &expected[..]);
        }
    }

    #[test]
    fn a_shape_must_fit_its_buffer() {
        let side = Side { offset: 3, stride: 10 };
        let shape = Shape::blocks(4, 3, side, side);
        assert!(shape.check_origin(27).is_ok() && shape.check_origin(26).is_err());
        assert!(Shape::blocks(2, usize::MAX, side, side).check_origin(1 << 40).is_err());
        assert!(Shape { skip: 4, ..shape }.check_origin(99).is_err());
    }
}
