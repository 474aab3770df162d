//! A step's arguments and results, as `src/collectives/registers.ts` lays them out. All but scalar data are f64s.

use std::cell::Cell;

use super::header::Outcome;
use super::signature::Signature;
use crate::comm::Comm;

const REGISTERS: usize = 16;

/// Scalar data is in the first two.
pub const SCALAR_BYTES: usize = 16;
const OUTCOME: usize = 2;
const TEAM: usize = 3;
const SEQUENCE: usize = 4;
const CODE: usize = 5;
const ROOT: usize = 6;
const LENGTH: usize = 7;
const TASK: usize = 8;

#[derive(Clone, Copy)]
pub struct Registers<'a>(&'a [Cell<u64>; REGISTERS]);

impl Registers<'_> {
    #[inline]
    pub fn of(comm: &Comm) -> Registers<'_> {
        Registers(comm.registers().try_into().expect("the count of registers is fixed"))
    }

    #[inline]
    fn get(self, index: usize) -> u64 {
        f64::from_bits(self.0[index].get()) as i64 as u64
    }

    #[inline]
    fn set(self, index: usize, value: f64) {
        self.0[index].set(value.to_bits());
    }

    #[inline]
    pub fn team(self) -> u64 {
        self.get(TEAM)
    }

    /// The collective's place in its team's order.
    #[inline]
    pub fn sequence(self) -> u64 {
        self.get(SEQUENCE)
    }

    #[inline]
    pub fn signature(self) -> Signature {
        Signature { code: self.get(CODE) as u32, root: self.get(ROOT) as u32, length: self.get(LENGTH) }
    }

    #[inline]
    pub fn scalars(self) -> [u64; 2] {
        [self.0[0].get(), self.0[1].get()]
    }

    #[inline]
    pub fn set_scalars(self, [first, second]: [u64; 2]) {
        self.0[0].set(first);
        self.0[1].set(second);
    }

    #[inline]
    pub fn set_outcome(self, outcome: Outcome) {
        self.set(OUTCOME, f64::from(outcome as u8));
    }

    /// 0 if the step is done.
    #[inline]
    pub fn set_task(self, task: u64) {
        self.set(TASK, task as i64 as f64);
    }
}
