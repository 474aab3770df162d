//! What the sleeping JavaScript thread last saw, so that it is woken only when there is something new.

use crate::span::Span;
use crate::{Result, bail};

struct Element {
    /// In the heap.
    offset: usize,
    width: usize,
    seen: [u8; 8],
}

#[derive(Default)]
pub struct Watch {
    /// The count of `Net::events`.
    pub events: u64,
    /// Writes by the fabric, or through `local`, give no other sign.
    elements: Vec<Element>,
}

impl Watch {
    pub fn clear(&mut self) {
        self.elements.clear();
    }

    /// `seen` is the value that JavaScript tested. One read here instead might be a value that it never saw.
    pub fn add(&mut self, heap: Span<'_>, element: Span<'_>, seen: &[u8]) -> Result<()> {
        let (offset, width) = (element.start().addr().get().wrapping_sub(heap.start().addr().get()), element.len());
        if width > 8 || width != seen.len() || heap.slice(offset, width).is_err() {
            bail!(Tensor, "only one element of this PE's heap can be watched");
        }
        let mut element = Element { offset, width, seen: [0; 8] };
        element.seen[..width].copy_from_slice(seen);
        self.elements.push(element);
        Ok(())
    }

    pub fn has_elements(&self) -> bool {
        !self.elements.is_empty()
    }

    pub fn has_changed(&self, heap: Span<'_>) -> bool {
        self.elements.iter().any(|element| {
            let mut now = [0; 8];
            heap.read(element.offset, &mut now[..element.width]).is_err() || now != element.seen
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_watched_element_of_the_heap_counts() {
        let (mut memory, mut elsewhere, mut watch) = ([0u16; 4], [0u16], Watch::default());
        let heap = Span::of(&mut memory);
        assert!(watch.add(heap, Span::of(&mut elsewhere), &[0, 0]).is_err());
        watch.add(heap, heap.slice(2, 2).unwrap(), &[0, 0]).unwrap();
        heap.write(4, &[1]).unwrap();
        assert!(!watch.has_changed(heap));
        heap.write(3, &[1]).unwrap();
        assert!(watch.has_changed(heap));
    }
}
