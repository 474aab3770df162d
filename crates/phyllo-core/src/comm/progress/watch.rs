//! What JavaScript last saw of the memory that it waits on, so that it is woken only when there is something new.

use std::ops::Range;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, fence};

use phyllo_kernels::span::{ConstSpan, Span, Volatile};

use crate::{Result, bail};

/// Memory is compared in blocks of this many bytes, and a block that differs in lines.
const BLOCK: usize = 2048;
const LINE: usize = 128;

#[derive(Default)]
pub struct Watch {
    /// `Engine::events` when the main thread went to sleep.
    pub events: u64,
    /// Offsets in the heap, with the bytes seen there. Writes by the fabric, or through `local`, give no other sign.
    ranges: Vec<(usize, Vec<u8>)>,
}

impl Watch {
    pub fn clear(&mut self) {
        self.ranges.clear();
    }

    /// `seen` has the values that JavaScript tested. Reading them again here could miss a change made since that test.
    pub fn add(&mut self, heap: Span<'_>, elements: Span<'_>, seen: ConstSpan<'_>) -> Result<()> {
        let offset = elements.start().addr().get().wrapping_sub(heap.start().addr().get());
        if elements.len() != seen.len() || heap.slice(offset, seen.len()).is_err() {
            bail!(Tensor, "only elements of this PE's heap can be watched");
        }
        self.ranges.push((offset, seen.to_vec()));
        Ok(())
    }

    pub fn has_elements(&self) -> bool {
        !self.ranges.is_empty()
    }

    pub fn has_changed(&self, heap: Span<'_>) -> bool {
        self.ranges.iter().any(|(offset, seen)| !heap.slice(*offset, seen.len()).is_ok_and(|now| now.equals(seen)))
    }
}

/// The pieces of a range in which two spans differ.
fn differing(a: Span<'_>, b: Span<'_>, range: Range<usize>, piece: usize) -> impl Iterator<Item = Range<usize>> {
    let pieces = range.clone().step_by(piece).map(move |start| start..range.end.min(start + piece));
    pieces.filter(move |piece| match (a.slice(piece.start, piece.len()), b.slice(piece.start, piece.len())) {
        (Ok(a), Ok(b)) => !a.equals(b),
        _ => true,
    })
}

/// Copies each element that differs to `seen`, with one atomic read. Lists their indices in `changed`, and counts them.
pub fn refresh(width: usize, elements: Span<'_>, seen: Span<'_>, changed: &[Volatile<u16>]) -> Result<usize> {
    if elements.len() != seen.len() || elements.len() / width > changed.len().min(1 << 16) {
        bail!(Tensor, "the watched elements and their copy differ in length");
    }
    let mut count = 0;
    let blocks = differing(elements, seen, 0..elements.len(), BLOCK);
    for Range { start, end } in blocks.flat_map(|block| differing(elements, seen, block, LINE)) {
        let (now, before) = (elements.slice(start, end - start)?, seen.slice(start, end - start)?);
        macro_rules! copy_changes {
            ($atom:ty, $value:ty) => {
                for (index, (atom, cell)) in
                    (start / width..).zip(now.atoms::<$atom>()?.iter().zip(before.elements::<$value>()?))
                {
                    let value = atom.load(Acquire);
                    if cell.get() != value {
                        cell.set(value);
                        changed[count].set(index as u16);
                        count += 1;
                    }
                }
            };
        }
        match width {
            1 => copy_changes!(AtomicU8, u8),
            2 => copy_changes!(AtomicU16, u16),
            4 => copy_changes!(AtomicU32, u32),
            _ => copy_changes!(AtomicU64, u64),
        }
    }
    // Orders the caller's later reads after the comparisons too, as an unchanged element may satisfy a wait.
    fence(Acquire);
    Ok(count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_watched_element_of_the_heap_counts() {
        let (mut memory, mut elsewhere, mut watch) = ([0u16; 4], [0u16], Watch::default());
        let heap = Span::of(&mut memory);
        assert!(watch.add(heap, Span::of(&mut elsewhere), (&[0, 0]).into()).is_err());
        watch.add(heap, heap.slice(2, 2).unwrap(), (&[0, 0]).into()).unwrap();
        heap.write(4, &[1]).unwrap();
        assert!(!watch.has_changed(heap));
        heap.write(3, &[1]).unwrap();
        assert!(watch.has_changed(heap));
    }

    #[test]
    fn a_refresh_lists_each_change_once() {
        let (mut now, mut seen, mut changed) = ([0u32; 100], [0u32; 100], [0u16; 100]);
        let changed = Span::of(&mut changed).elements().unwrap();
        (now[3], now[99]) = (7, 8);
        let counts = [(); 2].map(|()| refresh(4, Span::of(&mut now), Span::of(&mut seen), changed).unwrap());
        assert_eq!((counts, changed[0].get(), changed[1].get(), seen), ([2, 0], 3, 99, now));
    }
}
