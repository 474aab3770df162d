//! Which bytes a put or get moves: equal blocks at a stride on each side.

use bytemuck::{Pod, Zeroable};

use crate::{Result, bail};
use phyllo_kernels::span::Span;

/// Where the blocks lie in one buffer, in bytes.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    pub offset: usize,
    pub stride: usize,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Shape {
    /// Bytes a block.
    pub block: usize,
    pub count: usize,
    pub local: Layout,
    pub remote: Layout,
}

impl Shape {
    /// Call on a checked shape.
    pub fn bytes(&self) -> usize {
        self.block * self.count
    }

    pub fn check(&self, layout: Layout, len: usize) -> Result<()> {
        let end = || {
            self.block.checked_mul(self.count)?;
            let Some(gaps) = self.count.checked_sub(1) else { return Some(layout.offset) };
            gaps.checked_mul(layout.stride)?.checked_add(layout.offset)?.checked_add(self.block)
        };
        if end().is_none_or(|end| end > len) {
            bail!(Tensor, "a transfer reaches past the end of a buffer of {len} bytes");
        }
        Ok(())
    }

    pub fn copy(&self, from: (Span<'_>, Layout), to: (Span<'_>, Layout)) -> Result<()> {
        self.check(from.1, from.0.len())?;
        self.check(to.1, to.0.len())?;
        for index in 0..if self.block == 0 { 0 } else { self.count } {
            let source = from.0.slice(from.1.offset + index * from.1.stride, self.block)?;
            to.0.slice(to.1.offset + index * to.1.stride, self.block)?.copy_from(source)?;
        }
        Ok(())
    }

    /// The layout of the blocks with no gaps between them.
    pub fn packed(&self) -> Layout {
        Layout { offset: 0, stride: self.block }
    }

    /// Cuts a checked shape into shapes of at most `limit` bytes.
    pub fn pieces(self, limit: usize) -> impl Iterator<Item = Shape> {
        let blocks_a_piece = (limit / self.block.max(1)).max(1);
        let count = if self.block == 0 { 0 } else { self.count };
        (0..count).step_by(blocks_a_piece).flat_map(move |first| {
            (0..self.block).step_by(limit).map(move |skipped| {
                let shift =
                    |layout: Layout| Layout { offset: layout.offset + first * layout.stride + skipped, ..layout };
                let (block, count) = (limit.min(self.block - skipped), blocks_a_piece.min(count - first));
                Shape { block, count, local: shift(self.local), remote: shift(self.remote) }
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn pieces_move_the_same_bytes(block in 0..30usize, count in 0..8usize, gaps: (u8, u8), limit in 1..50usize) {
            let layout = |gap: u8| Layout { offset: usize::from(gap % 7), stride: block + usize::from(gap % 5) };
            let shape = Shape { block, count, local: layout(gaps.0), remote: layout(gaps.1) };
            let mut source: Vec<u8> = (0..300).map(|index| (index % 255 + 1) as u8).collect();
            let (mut whole, mut pieced) = (vec![0u8; 300], vec![0u8; 300]);
            let source = Span::of(&mut source);
            shape.copy((source, shape.local), (Span::of(&mut whole), shape.remote)).unwrap();
            for piece in shape.pieces(limit) {
                prop_assert!(piece.bytes() <= limit);
                piece.copy((source, piece.local), (Span::of(&mut pieced), piece.remote)).unwrap();
            }
            prop_assert_eq!(whole.iter().filter(|&&byte| byte != 0).count(), shape.bytes());
            prop_assert_eq!(whole, pieced);
        }
    }
}
