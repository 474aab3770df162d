//! Arithmetic on ranges of bytes.

use std::ops::Range;

/// What two ranges have in common, which may be empty.
pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    let start = a.start.max(b.start);
    start..a.end.min(b.end).max(start)
}

pub fn chunks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(size).map(move |start| start..range.end.min(start + size))
}

/// The first `most` bytes of a range, or all of it.
pub fn front(range: &Range<usize>, most: usize) -> Range<usize> {
    range.start..range.start + most.min(range.len())
}

/// Removes the `front` of a range, and returns it.
pub fn take_front(range: &mut Range<usize>, most: usize) -> Range<usize> {
    let taken = front(range, most);
    range.start = taken.end;
    taken
}

/// The ranges of parts with these lengths, one after the other.
pub fn end_to_end(lengths: impl IntoIterator<Item = usize>) -> impl Iterator<Item = Range<usize>> {
    lengths.into_iter().scan(0, |end: &mut usize, length| {
        let start = std::mem::replace(end, end.saturating_add(length));
        Some(start..*end)
    })
}
