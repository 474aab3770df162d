//! Credit-based flow control and reordering, in one virtual channel between two PEs. All counts wrap.

use std::collections::VecDeque;

use crate::transport::frame::{Frame, MAX_BODY};

/// The credit that a frame costs beside its body, since the provider buffers even an empty one.
const FRAME_COST: usize = 2048;

fn cost(body: usize) -> u32 {
    (FRAME_COST + body) as u32
}

/// The credit of each virtual channel and peer, in bytes. It shrinks in a large job, where all may send at once.
pub fn credit(pes: usize) -> u32 {
    ((64 << 20) / pes).clamp(4 * MAX_BODY, 16 * MAX_BODY) as u32
}

#[derive(Default)]
pub struct Outbound {
    sequence: u32,
    spent: u32,
    refunded: u32,
}

impl Outbound {
    /// The next frame's sequence number, if there is credit for a body of this length.
    pub fn spend(&mut self, body: usize, credit: u32) -> Option<u32> {
        let spent = self.spent.wrapping_add(cost(body));
        (spent.wrapping_sub(self.refunded) <= credit).then(|| {
            (self.spent, self.sequence) = (spent, self.sequence.wrapping_add(1));
            self.sequence.wrapping_sub(1)
        })
    }

    /// Takes all the credit that the peer has ever returned. An older total, from an overtaken frame, is ignored.
    pub fn refund(&mut self, total: u32) {
        if total.wrapping_sub(self.refunded) <= self.spent.wrapping_sub(self.refunded) {
            self.refunded = total;
        }
    }
}

#[derive(Default)]
pub struct Inbound {
    /// The sequence number of the first place in `held`.
    next: u32,
    /// Copies of frames that wait for their turn, with gaps for those that they overtook.
    held: VecDeque<Option<Frame>>,
    freed: u32,
    returned: u32,
}

impl Inbound {
    pub fn is_next(&self, sequence: u32) -> bool {
        sequence == self.next && self.front().is_none()
    }

    /// Keeps a frame until its turn. False for a sequence number that is repeated, or beyond the sender's credit.
    pub fn hold(&mut self, sequence: u32, frame: Frame, credit: u32) -> bool {
        let place = sequence.wrapping_sub(self.next) as usize;
        if place >= credit as usize / FRAME_COST {
            return false;
        }
        if place >= self.held.len() {
            self.held.resize_with(place + 1, || None);
        }
        self.held[place].replace(frame).is_none()
    }

    pub fn front(&self) -> Option<&Frame> {
        self.held.front()?.as_ref()
    }

    /// Moves on to the next sequence number, and returns the present one's frame if it was held.
    pub fn pop(&mut self) -> Option<Frame> {
        self.next = self.next.wrapping_add(1);
        self.held.pop_front()?
    }

    pub fn free_credit(&mut self, body: usize) {
        self.freed = self.freed.wrapping_add(cost(body));
    }

    /// Whether half the credit is waiting to be returned. That is always so once a sender has run out.
    pub fn owes(&self, credit: u32) -> bool {
        self.freed.wrapping_sub(self.returned) >= credit / 2
    }

    /// The total for an outgoing header.
    pub fn return_credit(&mut self) -> u32 {
        self.returned = self.freed;
        self.returned
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame() -> Frame {
        Frame::copied(0, Default::default(), &[])
    }

    #[test]
    fn counts_wrap_and_a_stale_refund_changes_nothing() {
        let (start, credit) = (u32::MAX - 2, credit(1000));
        let mut sender = Outbound { sequence: start, spent: start, refunded: start };
        let mut receiver = Inbound { next: start, freed: start, returned: start, ..Inbound::default() };
        for _ in 0..3 {
            let sequences = Vec::from_iter(std::iter::from_fn(|| sender.spend(MAX_BODY, credit)));
            assert_eq!(sequences.len(), 3);
            assert!(sequences.iter().rev().all(|&sequence| receiver.hold(sequence, frame(), credit)));
            for _ in sequences {
                assert!(receiver.pop().is_some());
                receiver.free_credit(MAX_BODY);
            }
            assert!(receiver.owes(credit));
            let stale = receiver.returned;
            sender.refund(receiver.return_credit());
            sender.refund(stale);
        }
    }

    #[test]
    fn a_repeated_or_distant_number_is_refused() {
        let mut channel = Inbound::default();
        let outcomes = [1, 1, 1 << 20, u32::MAX].map(|sequence| channel.hold(sequence, frame(), credit(2)));
        assert_eq!(outcomes, [true, false, false, false]);
    }
}
