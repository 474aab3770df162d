//! Order and credit in one virtual channel between two PEs. All counts wrap.

use std::collections::VecDeque;

use crate::transport::{MAX_BODY, Tag};

/// Charged for each frame beside its body, since the provider buffers even an empty one.
const FRAME_COST: usize = 2048;

fn cost(body: usize) -> u32 {
    (FRAME_COST + body) as u32
}

/// The credit of each virtual channel and peer. It shrinks in a large job, where all peers may send at once.
pub fn window(pes: usize) -> u32 {
    ((64 << 20) / pes).clamp(4 * MAX_BODY, 16 * MAX_BODY) as u32
}

#[derive(Default)]
pub struct Outbound {
    sequence: u32,
    spent: u32,
    refunded: u32,
}

impl Outbound {
    /// The frame's sequence number, if there is credit for it.
    pub fn spend(&mut self, body: usize, window: u32) -> Option<u32> {
        let spent = self.spent.wrapping_add(cost(body));
        (spent.wrapping_sub(self.refunded) <= window).then(|| {
            (self.spent, self.sequence) = (spent, self.sequence.wrapping_add(1));
            self.sequence.wrapping_sub(1)
        })
    }

    /// A total that an overtaken frame carries is stale, and changes nothing.
    pub fn refund(&mut self, total: u32) {
        if total.wrapping_sub(self.refunded) <= self.spent.wrapping_sub(self.refunded) {
            self.refunded = total;
        }
    }
}

/// A frame that waits here, in words so that its body is aligned.
pub struct Held {
    pub tag: Tag,
    words: Vec<u64>,
    length: usize,
}

impl Held {
    pub fn body(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.length]
    }
}

#[derive(Default)]
pub struct Inbound {
    /// The sequence number of the first place in `held`.
    next: u32,
    held: VecDeque<Option<Held>>,
    consumed: u32,
    returned: u32,
}

impl Inbound {
    pub fn is_next(&self, sequence: u32) -> bool {
        sequence == self.next && self.front().is_none()
    }

    /// Keeps a copy until its turn. False for a number that no honest sender could use.
    pub fn hold(&mut self, sequence: u32, tag: Tag, body: &[u8], window: u32) -> bool {
        let place = sequence.wrapping_sub(self.next) as usize;
        if place >= window as usize / FRAME_COST {
            return false;
        }
        if place >= self.held.len() {
            self.held.resize_with(place + 1, || None);
        }
        let mut words = vec![0; body.len().div_ceil(8)];
        bytemuck::cast_slice_mut(&mut words)[..body.len()].copy_from_slice(body);
        self.held[place].replace(Held { tag, words, length: body.len() }).is_none()
    }

    pub fn front(&self) -> Option<&Held> {
        self.held.front()?.as_ref()
    }

    /// Moves past the next frame, whether it was held or used where it arrived.
    pub fn consume(&mut self, body: usize) {
        self.held.pop_front();
        self.next = self.next.wrapping_add(1);
        self.consumed = self.consumed.wrapping_add(cost(body));
    }

    /// Whether the credit due is worth a frame of its own. A sender that is out of credit is always owed that much.
    pub fn owes(&self, window: u32) -> bool {
        self.consumed.wrapping_sub(self.returned) >= window / 2
    }

    /// The total for an outgoing header.
    pub fn settle(&mut self) -> u32 {
        self.returned = self.consumed;
        self.returned
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn frames_come_in_order_within_credit_however_they_overtake(
            start in u32::MAX - 20..=u32::MAX,
            lengths in prop::collection::vec(prop_oneof![0..9usize, Just(MAX_BODY)], 1..60),
            picks: [Index; 7],
        ) {
            let window = window(1000);
            let mut sender = Outbound { sequence: start, spent: start, refunded: start };
            let mut receiver = Inbound { next: start, consumed: start, returned: start, ..Inbound::default() };
            let (mut sent, mut taken, mut flying, mut picks) = (0, 0, Vec::new(), picks.iter().cycle());
            while taken < lengths.len() {
                while let Some(sequence) = lengths.get(sent).and_then(|&length| sender.spend(length, window)) {
                    flying.push((sequence, sent));
                    sent += 1;
                }
                prop_assert!(lengths[taken..sent].iter().sum::<usize>() <= window as usize);
                prop_assert!(!flying.is_empty(), "the sender is stuck without credit");
                let (sequence, index) = flying.swap_remove(picks.next().unwrap().index(flying.len()));
                let tag = Tag { step: index as u32, ..Tag::default() };
                prop_assert!(receiver.hold(sequence, tag, &vec![index as u8; lengths[index]], window));
                while let Some(frame) = receiver.front() {
                    prop_assert!(frame.tag.step as usize == taken && frame.body() == vec![taken as u8; lengths[taken]]);
                    receiver.consume(lengths[taken]);
                    taken += 1;
                }
                if receiver.owes(window) {
                    let stale = receiver.returned;
                    sender.refund(receiver.settle());
                    sender.refund(stale);
                }
            }
        }
    }

    #[test]
    fn a_repeated_or_distant_number_is_refused() {
        let mut channel = Inbound::default();
        let outcomes = [1, 1, 1 << 20, u32::MAX].map(|sequence| channel.hold(sequence, Tag::default(), &[], window(2)));
        assert_eq!(outcomes, [true, false, false, false]);
    }
}
