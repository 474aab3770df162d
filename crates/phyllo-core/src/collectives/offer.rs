//! Large flows within a host. The sender says where in its heap the bytes lie, and the receiver copies them from there
//! and says that it has. Bytes from outside the heap go on a shelf piece by piece, so the two copies overlap.

use std::collections::VecDeque;
use std::ops::Range;

use super::header::{Stream, corrupt};
use super::memory::{CHUNK, Memory, take_front};
use super::transfer::{Ends, Flow};
use crate::Result;

const PLACES: usize = 8;
const SMALLEST_PIECE: usize = 16 << 10;
const LARGEST_PIECE: usize = 128 << 10;

/// For each place, the range of the source that it holds, and how many have yet to read that.
#[derive(Default)]
pub struct Shelf([(Range<usize>, usize); PLACES]);

pub struct Offers {
    piece: usize,
    /// With the place on the shelf of each that has one.
    unread: VecDeque<Option<usize>>,
}

impl Offers {
    pub fn new(len: usize) -> Offers {
        let piece = (len / PLACES).next_power_of_two().clamp(SMALLEST_PIECE, LARGEST_PIECE);
        Offers { piece, unread: VecDeque::new() }
    }

    pub fn is_idle(&self) -> bool {
        self.unread.is_empty()
    }

    pub fn step(&mut self, flow: &mut Flow, ends: &mut Ends<'_>) -> Result<usize> {
        let (call, mut work) = (ends.call, 0);
        while !self.is_idle() && call.take(flow.pe, Stream::Credits).is_some() {
            if let Some(Some(place)) = self.unread.pop_front() {
                ends.shelf.0[place].1 -= 1;
            }
            work += 1;
        }
        if flow.range.is_empty() {
            return Ok(work);
        }
        let (offset, len, place) = match ends.source.heap_offset(flow.range.start) {
            Some(offset) => (offset, flow.range.len(), None),
            None => {
                let piece = take_front(&mut flow.range.clone(), self.piece);
                let Some((place, offset)) = shelve(ends, &piece)? else { return Ok(work) };
                work += piece.len();
                (offset, piece.len(), Some(place))
            }
        };
        call.post(flow.pe, Stream::Offers, bytemuck::bytes_of(&[offset, len]))?;
        flow.range.start += len;
        self.unread.push_back(place);
        Ok(work + 1)
    }
}

/// Gives the piece's place and its offset in the heap, or None if the shelf is full. Readers of one piece share a copy.
fn shelve(ends: &mut Ends<'_>, piece: &Range<usize>) -> Result<Option<(usize, usize)>> {
    let (call, places) = (ends.call, &mut ends.shelf.0);
    let shared = places.iter().position(|(held, _)| held == piece);
    let Some(place) = shared.or_else(|| places.iter().position(|&(_, readers)| readers == 0)) else { return Ok(None) };
    let block = match call.shelf.get() {
        Some(block) => block,
        None => call.scratch(PLACES * LARGEST_PIECE).map(|block| call.shelf.get_or_init(|| block))?,
    };
    if shared.is_none() {
        call.copy_now(ends.source, piece, &Memory::Heap(block.clone(), 0), place * LARGEST_PIECE)?;
    }
    places[place] = (piece.clone(), places[place].1 + 1);
    Ok(Some((place, block.offset() + place * LARGEST_PIECE)))
}

/// What is left of an offer, in the sender's heap.
#[derive(Default)]
pub struct Reader(Range<usize>);

impl Reader {
    pub fn step(&mut self, flow: &mut Flow, ends: &Ends<'_>) -> Result<usize> {
        let call = ends.call;
        if self.0.is_empty() {
            let Some(offer) = call.take(flow.pe, Stream::Offers) else { return Ok(0) };
            let [offset, len]: [usize; 2] = bytemuck::try_pod_read_unaligned(&offer).map_err(|_| corrupt(flow.pe))?;
            self.0 = offset..offset.saturating_add(len);
            if self.0.is_empty() || len > flow.range.len() {
                return Err(corrupt(flow.pe));
            }
        }
        let chunk = take_front(&mut self.0, CHUNK);
        let at = take_front(&mut flow.range, chunk.len()).start;
        call.local_peers_memory(flow.pe, chunk.start, chunk.len())?.with_bytes(|bytes| ends.land(at, bytes))?;
        if self.0.is_empty() {
            call.post(flow.pe, Stream::Credits, &[])?;
        }
        Ok(chunk.len())
    }
}
