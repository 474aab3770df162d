//! An array's distribution: which part holds an index, and where.

use std::ops::Range;

use phyllo_kernels::strided::{Shape, Side};

use crate::{Result, bail};

/// Divides numbers below 2⁶³ by a multiplication and a shift.
#[derive(Clone, Copy, Debug)]
struct Divisor {
    value: u64,
    multiplier: u64,
    shift: u32,
}

impl Divisor {
    fn new(value: u64) -> Divisor {
        let value = value.max(1);
        let shift = value.next_power_of_two().trailing_zeros();
        Divisor { value, multiplier: ((1u128 << (63 + shift)) / u128::from(value)) as u64 + 1, shift }
    }

    /// The quotient and the remainder.
    #[inline(always)]
    fn divide(self, number: u64) -> (u64, u64) {
        let quotient = ((u128::from(self.multiplier) * u128::from(number << 1)) >> 64) as u64 >> self.shift;
        (quotient, number - quotient * self.value)
    }
}

#[derive(Debug)]
enum Rule {
    /// Parts end to end; the first `longer` have one element more than the rest.
    Even { longer: u64, long: Divisor, short: Divisor },
    /// Parts end to end, of any lengths.
    Uneven,
    /// Block-cyclic: blocks go to the parts in rotation.
    Cyclic { block: Divisor, parts: Divisor },
}

#[derive(Debug)]
pub struct Layout {
    rule: Rule,
    /// The prefix sums of the parts' lengths, from 0 to the whole length.
    starts: Vec<u64>,
}

/// A loop over indices, which is compiled once for each rule.
pub trait Loop {
    type Output;

    /// `place` gives the part and the offset of an index that is in range.
    fn run(self, place: impl Fn(u64) -> (u64, u64)) -> Self::Output;
}

impl Loop for (&mut [u64], &mut [u32]) {
    type Output = ();

    fn run(self, place: impl Fn(u64) -> (u64, u64)) {
        for (index, part) in self.0.iter_mut().zip(self.1) {
            let (owner, offset) = place(*index);
            (*part, *index) = (owner as u32, offset);
        }
    }
}

impl Layout {
    /// Every index is exact as an f64, even with 2⁵² added.
    const MAX_LENGTH: u64 = 1 << 50;

    /// The parts' lengths for `len` elements: in blocks of `block_size`, or with 0, in one even range for each part.
    pub fn part_lengths(len: u64, parts: u64, block_size: u64) -> impl Iterator<Item = u64> {
        (0..parts).map(move |part| match block_size {
            0 => even_start(len, parts, part + 1) - even_start(len, parts, part),
            _ => cyclic_count_below(Divisor::new(block_size), Divisor::new(parts), part, len),
        })
    }

    pub fn new(lengths: &[u64], block_size: u64) -> Result<Layout> {
        let mut starts = vec![0u64];
        for (part, &length) in lengths.iter().enumerate() {
            starts.push(starts[part].saturating_add(length));
        }
        let (parts, len) = (lengths.len() as u64, starts[lengths.len()]);
        if parts == 0 || len > Layout::MAX_LENGTH {
            bail!(Tensor, "an array has at least one part and at most 2^50 elements");
        }
        let (short, longer) = (len / parts, len % parts);
        let rule = if block_size > 0 && parts > 1 {
            Rule::Cyclic { block: Divisor::new(block_size.min(len)), parts: Divisor::new(parts) }
        } else if (0..).zip(lengths).all(|(part, &length)| length == short + u64::from(part < longer)) {
            Rule::Even { longer, long: Divisor::new(short + 1), short: Divisor::new(short) }
        } else {
            Rule::Uneven
        };
        let layout = Layout { rule, starts };
        if lengths.iter().enumerate().any(|(part, &length)| layout.count_below(part, len) != length) {
            bail!(Tensor, "the parts of an array do not match its distribution");
        }
        Ok(layout)
    }

    pub fn length(&self) -> u64 {
        self.starts[self.starts.len() - 1]
    }

    /// Turns indices in range into offsets, and notes the part of each.
    pub fn locate(&self, indices: &mut [u64], parts: &mut [u32]) {
        self.with_rule((indices, parts));
    }

    pub fn with_rule<L: Loop>(&self, each: L) -> L::Output {
        match self.rule {
            Rule::Even { longer: 0, short, .. } => each.run(move |index| short.divide(index)),
            Rule::Even { longer, long, short } => each.run(move |index| {
                // Past the longer parts, dropping their extra elements makes every part short.
                let early = index < longer * long.value;
                let (divisor, index) =
                    std::hint::select_unpredictable(early, (&long, index), (&short, index.wrapping_sub(longer)));
                divisor.divide(index)
            }),
            Rule::Uneven => each.run(move |index| {
                let part = self.starts[1..].partition_point(|&end| end <= index);
                (part as u64, index - self.starts[part])
            }),
            Rule::Cyclic { block: Divisor { value: 1, .. }, parts: count } => each.run(move |index| {
                let (round, part) = count.divide(index);
                (part, round)
            }),
            Rule::Cyclic { block, parts: count } => each.run(move |index| {
                let (number, inner) = block.divide(index);
                let (round, part) = count.divide(number);
                (part, round * block.value + inner)
            }),
        }
    }

    /// How many of a part's elements have a lower index.
    fn count_below(&self, part: usize, index: u64) -> u64 {
        match self.rule {
            Rule::Cyclic { block, parts } => cyclic_count_below(block, parts, part as u64, index),
            _ => index.clamp(self.starts[part], self.starts[part + 1]) - self.starts[part],
        }
    }

    /// The index of the element at an offset in a part.
    fn index(&self, part: usize, offset: u64) -> u64 {
        let Rule::Cyclic { block, parts } = self.rule else { return self.starts[part] + offset };
        let (round, inner) = block.divide(offset);
        (round * parts.value + part as u64) * block.value + inner
    }

    /// Those of `indices` that a part holds, in elements. The origin side counts from the first of `indices`, and the
    /// target side is the part, where they are consecutive.
    pub fn shape(&self, part: usize, indices: Range<u64>) -> Shape {
        let offset = self.count_below(part, indices.start);
        let len = (self.count_below(part, indices.end) - offset) as usize;
        let first = if len == 0 { 0 } else { (self.index(part, offset) - indices.start) as usize };
        let Rule::Cyclic { block, parts } = self.rule else { return Shape::contiguous(len, first, offset as usize) };
        let origin = Side { offset: first, stride: block.value.saturating_mul(parts.value) as usize };
        let target = Side { offset: offset as usize, stride: block.value as usize };
        Shape { len, block: block.value as usize, skip: block.divide(offset).1 as usize, origin, target }
    }

    /// Cuts `indices` into one range for each part's PE, in ascending order: its own elements if the parts lie end to
    /// end, and otherwise an even share.
    pub fn consecutive_share(&self, part: usize, indices: Range<u64>) -> Range<u64> {
        let start = |part: usize| match self.rule {
            Rule::Cyclic { parts, .. } => {
                indices.start + even_start(indices.end - indices.start, parts.value, part as u64)
            }
            _ => self.starts[part].clamp(indices.start, indices.end),
        };
        start(part)..start(part + 1)
    }
}

fn cyclic_count_below(block: Divisor, parts: Divisor, part: u64, index: u64) -> u64 {
    let (number, inner) = block.divide(index);
    let (round, owner) = parts.divide(number);
    let in_round = match part.cmp(&owner) {
        std::cmp::Ordering::Less => block.value,
        std::cmp::Ordering::Equal => inner,
        std::cmp::Ordering::Greater => 0,
    };
    round * block.value + in_round
}

/// Where a part starts if the parts' lengths differ by at most one, and the longer come first.
fn even_start(len: u64, parts: u64, part: u64) -> u64 {
    part * (len / parts) + part.min(len % parts)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Checks a layout against the owner of every index.
    fn check(owners: &[usize], parts: usize, block_size: u64) -> Vec<u64> {
        let count = |part, end: usize| owners[..end].iter().filter(|&&owner| owner == part).count() as u64;
        let lengths: Vec<u64> = (0..parts).map(|part| count(part, owners.len())).collect();
        let layout = Layout::new(&lengths, block_size).unwrap();
        let (mut offsets, mut found): (Vec<u64>, _) = ((0..layout.length()).collect(), vec![0; owners.len()]);
        layout.locate(&mut offsets, &mut found);
        for (index, &owner) in owners.iter().enumerate() {
            assert_eq!((found[index] as usize, offsets[index]), (owner, count(owner, index)));
            assert!((0..parts).all(|part| layout.count_below(part, index as u64) == count(part, index)));
            let (rest, mut seen) = (index as u64..layout.length(), 0);
            for part in 0..parts {
                let mut shape = layout.shape(part, rest.clone());
                while let Some(Shape { origin, target, .. }) = shape.split_off(1) {
                    assert_eq!(
                        (owners[index + origin.offset], offsets[index + origin.offset]),
                        (part, target.offset as u64)
                    );
                    seen += 1;
                }
            }
            assert_eq!(seen, owners.len() - index);
            assert!((0..parts).flat_map(|part| layout.consecutive_share(part, rest.clone())).eq(rest.clone()));
        }
        lengths
    }

    fn end_to_end(lengths: &[usize]) -> Vec<usize> {
        lengths.iter().enumerate().flat_map(|(part, &length)| std::iter::repeat_n(part, length)).collect()
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_divisor_agrees_with_division(value: u64, number: u64, shifts in (14..64u32, 1..64u32)) {
            let (value, number) = ((value >> shifts.0).max(1), number >> shifts.1);
            for number in [number, number - number % value, (number - number % value).saturating_sub(1)] {
                prop_assert_eq!(Divisor::new(value).divide(number), (number / value, number % value));
            }
        }

        #[test]
        fn even_parts(len in 0..60usize, parts in 1..8usize) {
            let lengths: Vec<_> = (0..parts).map(|part| len / parts + usize::from(part < len % parts)).collect();
            prop_assert!(Layout::part_lengths(len as u64, parts as u64, 0).eq(check(&end_to_end(&lengths), parts, 0)));
        }

        #[test]
        fn uneven_parts(lengths in prop::collection::vec(0..6usize, 1..8)) {
            check(&end_to_end(&lengths), lengths.len(), 0);
        }

        #[test]
        fn cyclic_parts(len in 0..60usize, parts in 1..8usize, block in 1..12usize) {
            let lengths = check(&(0..len).map(|index| index / block % parts).collect::<Vec<_>>(), parts, block as u64);
            prop_assert!(Layout::part_lengths(len as u64, parts as u64, block as u64).eq(lengths));
        }
    }

    #[test]
    fn parts_must_match_the_distribution() {
        assert!(Layout::new(&[1, 3], 1).is_err());
    }
}
