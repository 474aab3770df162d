//! Sorting buckets of any length, with pauses for JavaScript.

use std::cell::Cell;

use super::buckets::{Buckets, Digit};
use super::deal::{Dealt, PIECE, in_pieces};
use super::order::Order;
use super::radix::{MOST_KEYS, Radix, widen};
use crate::Result;
use crate::comm::Comm;
use crate::containers::array::tuned::tuned;
use phyllo_kernels::element::Element;
use phyllo_kernels::span::Span;

/// A run that is too long for the cache is split first, into at most `MOST_SPLIT` of about `SPLIT_KEYS`.
const SPLIT_KEYS: usize = 8 << 10;
const MOST_SPLIT: usize = 2048;

pub struct Sorter<'a, T> {
    comm: &'a Comm,
    order: Order,
    radix: Radix<T>,
    unpaused: usize,
}

impl<'a, T: Element + Ord + Default> Sorter<'a, T> {
    pub fn new(comm: &'a Comm, order: Order) -> Self {
        Sorter { comm, order, radix: Radix::default(), unpaused: 0 }
    }

    pub async fn sort(&mut self, elements: Span<'_>) -> Result<()> {
        let mut runs = vec![elements];
        while let Some(run) = runs.pop() {
            let cells = run.cells::<T>()?;
            self.unpaused += cells.len();
            if self.unpaused > PIECE / 2 {
                self.unpaused = cells.len();
                self.comm.yield_now().await;
            }
            if cells.len() <= MOST_KEYS {
                self.sort_cached(cells);
            } else {
                runs.extend(self.split(run).await?);
            }
        }
        Ok(())
    }

    fn sort_cached(&mut self, cells: &[Cell<T>]) {
        let order = self.order;
        if !order.is_plain() {
            tuned!(cells.iter().for_each(|cell| cell.set(order.key(cell.get()))));
        }
        self.radix.sort(cells);
        if !order.is_plain() {
            tuned!(cells.iter().for_each(|cell| cell.set(order.value(cell.get()))));
        }
    }

    /// Orders a run by its top digit, and returns the shorter runs that are left to sort.
    async fn split<'r>(&self, run: Span<'r>) -> Result<Vec<Span<'r>>> {
        let (comm, order, cells) = (self.comm, self.order, run.cells::<T>()?);
        let mut ends = [order.key(cells[0].get()); 2];
        in_pieces(comm, cells, |piece| {
            ends = tuned!(widen(ends, piece.iter().map(|cell| order.key(cell.get()))));
        })
        .await;
        if ends[0] == ends[1] {
            return Ok(Vec::new());
        }
        let digit = Digit::spanning(ends[0].to_word(), ends[1].to_word(), (cells.len() / SPLIT_KEYS).min(MOST_SPLIT));
        let mut dealt = Dealt::new(comm, cells, order, &Buckets::Digit(digit), None).await?;
        for start in (0..run.len()).step_by(PIECE) {
            dealt.take(run.slice(start, PIECE.min(run.len() - start))?)?;
            comm.yield_now().await;
        }
        let mut end = 0;
        let runs = dealt.lengths.iter().map(|length| length * size_of::<T>()).map(|bytes| {
            end += bytes;
            run.slice(end - bytes, bytes)
        });
        runs.collect()
    }
}
