//! Element-wise updates at scattered places. Places become addresses first, so that one prefetching loop serves every
//! layout and type of index.

use std::mem::MaybeUninit;

use crate::column::Column;
use crate::element::{Element, Op};
use crate::prefetch::prefetch;
use crate::span::Span;
use crate::{DType, Error, Kind, Result, with_dtype, with_width};

/// The most entries in one call of `apply`. Their indices and addresses stay in the first-level cache.
pub const BLOCK: usize = 1024;
/// The prefetch distance, in entries.
const AHEAD: usize = 32;

/// What to do at each of a list of places.
#[derive(Clone, Copy)]
pub struct Update<'a> {
    pub dtype: DType,
    pub atomic: bool,
    /// How far from the expected value a float may be in a compare-exchange. If negative, the bits must match.
    pub tolerance: f64,
    /// Codes of `Op`, a byte each.
    pub ops: Column<'a>,
    pub operands: Column<'a>,
    pub expected: Column<'a>,
    /// Takes the previous values, unless it is empty.
    pub results: Span<'a>,
}

impl<'a> Update<'a> {
    /// An update that applies one operation to every entry, and fetches nothing.
    pub fn uniform(dtype: DType, op: Op, atomic: bool, operands: Column<'a>) -> Self {
        let ops = Column::of_op(op);
        Update { dtype, atomic, tolerance: -1.0, ops, operands, expected: Column::zeros(), results: Span::EMPTY }
    }

    pub fn skip(self, entries: usize) -> Self {
        let (results, bytes) = (self.results, entries * self.dtype.width());
        Update {
            ops: self.ops.skip(entries),
            operands: self.operands.skip(entries),
            expected: self.expected.skip(entries),
            results: results
                .slice(bytes.min(results.len()), results.len().saturating_sub(bytes))
                .unwrap_or(Span::EMPTY),
            ..self
        }
    }

    #[inline(always)]
    fn op(&self, entry: usize) -> Op {
        Op::ALL.get(usize::from(self.ops.get::<u8>(entry))).copied().unwrap_or(Op::Load)
    }
}

/// Applies an update, in order, to at most `BLOCK` elements. `place` gives each as memory and an offset in elements.
#[inline(always)]
pub fn apply<'a>(update: &Update<'_>, count: usize, mut place: impl FnMut(usize) -> (Span<'a>, u64)) -> Result<()> {
    let shift = update.dtype.width().trailing_zeros();
    let mut addresses = [MaybeUninit::<*mut u8>::uninit(); BLOCK];
    // Loads are prefetched here, to overlap the work on addresses. A write is not: another core could take its cache
    // line back before its turn came.
    let early = !update.ops.varies() && update.op(0) == Op::Load;
    let mut all_bits = 0;
    for (entry, address) in addresses[..count].iter_mut().enumerate() {
        let (memory, offset) = place(entry);
        if offset as usize >= memory.len() >> shift {
            return Err(outside());
        }
        let address = *address.write(memory.start().as_ptr().wrapping_add((offset as usize) << shift));
        all_bits |= address.addr();
        if early {
            prefetch::<false>(address);
        }
    }
    if all_bits.trailing_zeros() < shift {
        return Err(outside());
    }
    // SAFETY: the first `count` addresses were just written, and each is that of an aligned element in a live span.
    unsafe { dispatch(update, std::slice::from_raw_parts(addresses.as_ptr().cast(), count)) };
    Ok(())
}

/// Applies `op` to consecutive elements, each with its own operand.
pub fn accumulate(dtype: DType, op: Op, atomic: bool, elements: Span<'_>, operands: &[u8]) -> Result<()> {
    let (width, count) = (dtype.width(), operands.len() / dtype.width());
    if op == Op::Add && atomic && !dtype.is_float() {
        return add_consecutive(elements.slice(0, operands.len())?, width, operands);
    }
    let update = Update::uniform(dtype, op, atomic, Column::new(operands, width));
    (0..count).step_by(BLOCK).try_for_each(|first| {
        apply(&update.skip(first), BLOCK.min(count - first), |entry| (elements, (first + entry) as u64))
    })
}

/// Atomic adds to consecutive integers, which need neither addresses nor prefetches. Zero operands are skipped.
fn add_consecutive(elements: Span<'_>, width: usize, operands: &[u8]) -> Result<()> {
    let mut places = [0u8; 256];
    with_width!(width, T => {
        for (atoms, operands) in elements.atoms()?.chunks(places.len()).zip(operands.as_chunks().0.chunks(places.len())) {
            // The non-zero operands are listed without a branch, which would often be mispredicted.
            let mut listed = 0;
            for (place, &operand) in operands.iter().enumerate() {
                places[listed % 256] = place as u8;
                listed += usize::from(T::from_ne_bytes(operand) != 0);
            }
            for &place in &places[..listed] {
                T::update(&atoms[usize::from(place)], Op::Add, T::from_ne_bytes(operands[usize::from(place)]));
            }
        }
    });
    Ok(())
}

#[cold]
fn outside() -> Error {
    Error::new(Kind::Tensor, "an element lies outside its part of the array")
}

/// The commonest operations have a loop for each width. The rest share one for each type, where choosing
/// the operation is a branch that is always predicted, and cheap beside an atomic instruction.
///
/// # Safety
/// Each address is that of a live, aligned element of the update's type.
#[inline(never)]
unsafe fn dispatch(update: &Update<'_>, addresses: &[*mut u8]) {
    if addresses.is_empty() {
        return;
    }
    let (width, integer) = (update.dtype.width(), !update.dtype.is_float());
    let (operands, expected, fetches) = (update.operands, update.expected, !update.results.is_empty());
    macro_rules! by_width {
        ($writes:literal, |$T:ident, $atom:ident, $entry:pat_param| $step:expr) => {
            // SAFETY: the caller vouches for the addresses, and the type has the elements' width.
            with_width!(width, $T => unsafe { each::<$T, $writes>(update, addresses, move |$atom, $entry| $step) })
        };
    }
    match (!update.ops.varies()).then(|| update.op(0)) {
        Some(Op::Load) => by_width!(false, |T, atom, _| T::read(atom)),
        Some(Op::Store) if !fetches => by_width!(true, |T, atom, entry| {
            T::write(atom, operands.get(entry));
            0
        }),
        Some(Op::Add) if integer && update.atomic => {
            by_width!(true, |T, atom, entry| T::update(atom, Op::Add, operands.get(entry)))
        }
        Some(Op::Add) if integer => {
            by_width!(true, |T, atom, entry| update_relaxed::<T>(atom, Op::Add, operands.get(entry)))
        }
        Some(Op::CompareExchange) if update.tolerance < 0.0 => {
            by_width!(true, |T, atom, entry| T::compare_exchange(atom, expected.get(entry), operands.get(entry)))
        }
        // SAFETY: the caller vouches for the addresses.
        _ => with_dtype!(update.dtype, T => unsafe {
            each::<T, true>(update, addresses, |atom, entry| update_any::<T>(update, atom, entry))
        }),
    }
}

/// # Safety
/// Each address is that of a live, aligned `T`.
#[inline(never)]
unsafe fn each<T: Element, const WRITES: bool>(
    update: &Update<'_>,
    addresses: &[*mut u8],
    step: impl Fn(&T::Atom, usize) -> T,
) {
    let (results, wanted) = (update.results.start().cast::<T>(), update.results.len() / size_of::<T>());
    addresses.iter().take(AHEAD).for_each(|&address| prefetch::<WRITES>(address));
    for (entry, &address) in addresses.iter().enumerate() {
        if let Some(&later) = addresses.get(entry + AHEAD) {
            prefetch::<WRITES>(later);
        }
        // SAFETY: the caller vouches for the address, and an atomic allows aliased writes.
        let previous = step(unsafe { &*address.cast::<T::Atom>() }, entry);
        if entry < wanted {
            // SAFETY: the span is writable, and holds `wanted` elements.
            unsafe { results.add(entry).write_unaligned(previous) };
        }
    }
}

#[inline(always)]
fn update_relaxed<T: Element>(atom: &T::Atom, op: Op, operand: T) -> T {
    let previous = T::read(atom);
    T::write(atom, previous.combine(op, operand));
    previous
}

#[inline(always)]
fn update_any<T: Element>(update: &Update<'_>, atom: &T::Atom, entry: usize) -> T {
    let operand = update.operands.get(entry);
    match update.op(entry) {
        Op::Load => T::read(atom),
        Op::CompareExchange if update.tolerance < 0.0 => T::compare_exchange(atom, update.expected.get(entry), operand),
        Op::CompareExchange => loop {
            let (seen, expected) = (T::update(atom, Op::Load, operand), update.expected.get::<T>(entry));
            if !is_near(update, seen.to_word(), expected.to_word())
                || T::compare_exchange(atom, seen, operand).to_word() == seen.to_word()
            {
                break seen;
            }
        },
        op if update.atomic => T::update(atom, op, operand),
        op => update_relaxed(atom, op, operand),
    }
}

fn is_near(update: &Update<'_>, a: u64, b: u64) -> bool {
    let number = |word| if update.dtype == DType::F32 { f32::from_word(word).into() } else { f64::from_word(word) };
    number(a) == number(b) || (number(a) - number(b)).abs() <= update.tolerance
}
