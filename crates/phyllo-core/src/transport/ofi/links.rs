//! The protocol with each peer: two ordered virtual channels with credit, over sends that may overtake each other.
//! It does no I/O.

use std::collections::VecDeque;

use super::flow::{self, Inbound, Outbound};
use super::wire::{CONTROL, FAILURE, Header, MESSAGES, NATIVE, corrupt, decode_notice};
use crate::transport::frame::{Frame, Tag, VirtualChannel};
use crate::{Error, Result, bail};

/// What is kept for one peer, from the first contact on.
#[derive(Default)]
pub struct Link {
    outbound: [Outbound; 2],
    inbound: [Inbound; 2],
    /// Whether a native frame from the peer is on loan.
    lent: bool,
    /// Whether anything has gone to the peer since the last heartbeat tick.
    pub has_sent: bool,
    /// Heartbeat ticks since anything came from the peer.
    pub silent_ticks: u32,
}

/// What became of a frame that has arrived.
pub enum Arrival {
    /// It is the sender's next native frame, and is on loan where it lies.
    Lent,
    /// Its buffer is free: the frame has been copied or needs nothing more.
    Absorbed,
    /// It says that the job has failed.
    Notice(Error),
}

pub struct Links {
    own: u32,
    token: u64,
    /// The credit of each virtual channel.
    credit: u32,
    /// By PE.
    links: Vec<Option<Box<Link>>>,
    /// The PEs that have a link.
    pub contacts: Vec<u32>,
    /// By virtual channel: the PEs whose next frame has been copied and may be taken, in turn.
    ready: [VecDeque<u32>; 2],
}

impl Links {
    pub fn new(own: u32, size: usize, token: u64) -> Links {
        let (links, credit) = ((0..size).map(|_| None).collect(), flow::credit(size));
        Links { own, token, credit, links, contacts: Vec::new(), ready: Default::default() }
    }

    pub fn link(&mut self, pe: u32) -> &mut Link {
        self.links[pe as usize].get_or_insert_with(|| {
            self.contacts.push(pe);
            Box::default()
        })
    }

    /// The header of a frame that needs no credit. Like every header, it returns all the credit that the peer is owed.
    pub fn header(&mut self, pe: u32, kind: u32) -> Header {
        let link = self.link(pe);
        link.has_sent = true;
        let returned = link.inbound.each_mut().map(Inbound::return_credit);
        Header { token: self.token, source: self.own, kind, sequence: 0, returned, tag: [0; 3] }
    }

    /// The header of a channel's next frame. None while there is no credit for a body of `len` bytes.
    pub fn data_header(&mut self, pe: u32, channel: VirtualChannel, tag: Tag, len: usize) -> Option<Header> {
        let credit = self.credit;
        let sequence = self.link(pe).outbound[channel as usize].spend(len, credit)?;
        Some(Header { sequence, tag: tag.to_words(), ..self.header(pe, channel as u32) })
    }

    /// Whether the peer is owed so much credit that it needs a frame of its own.
    pub fn owes_credit(&mut self, pe: u32) -> bool {
        let credit = self.credit;
        self.link(pe).inbound.iter().any(|channel| channel.owes(credit))
    }

    /// Takes a frame that has the job's token. Without `may_lend` it is never left where it lies.
    pub fn accept(&mut self, header: Header, body: &[u8], may_lend: bool) -> Result<Arrival> {
        let (Header { source, kind, sequence, .. }, credit) = (header, self.credit);
        if source as usize >= self.links.len() {
            bail!(Communication, "a corrupt frame came over libfabric, from PE {source} of {}", self.links.len());
        }
        let link = self.link(source);
        link.silent_ticks = 0;
        link.outbound.iter_mut().zip(header.returned).for_each(|(channel, total)| channel.refund(total));
        let channel = match kind {
            NATIVE | MESSAGES => &mut link.inbound[kind as usize],
            CONTROL => return Ok(Arrival::Absorbed),
            FAILURE => return Ok(Arrival::Notice(decode_notice(source, body))),
            _ => return Err(corrupt(source)),
        };
        let is_ready = channel.is_next(sequence) && !(kind == NATIVE && link.lent);
        if is_ready && kind == NATIVE && may_lend {
            channel.pop();
            link.lent = true;
            return Ok(Arrival::Lent);
        }
        if !channel.hold(sequence, Frame::copied(source, Tag::from_words(header.tag), body), credit) {
            return Err(corrupt(source));
        }
        self.ready[kind as usize].extend(is_ready.then_some(source));
        Ok(Arrival::Absorbed)
    }

    /// Lends a native frame that `accept` had to copy.
    pub fn lend_copy(&mut self) -> Option<Frame> {
        let source = self.ready[NATIVE as usize].pop_front()?;
        let link = self.link(source);
        link.lent = true;
        link.inbound[NATIVE as usize].pop()
    }

    /// Ends the loan of a native frame.
    pub fn release(&mut self, frame: &Frame) {
        self.link(frame.source).lent = false;
        self.consume(NATIVE, frame);
    }

    pub fn has_ready(&self, channel: VirtualChannel) -> bool {
        !self.ready[channel as usize].is_empty()
    }

    /// Shows `accept` the next frame of the message channel. Returns its source if it was taken.
    pub fn take_message(&mut self, accept: impl FnOnce(u32, &[u8]) -> bool) -> Option<u32> {
        let source = *self.ready[MESSAGES as usize].front()?;
        let channel = &mut self.link(source).inbound[MESSAGES as usize];
        let frame = accept(source, channel.front()?.body()).then(|| channel.pop())??;
        self.ready[MESSAGES as usize].pop_front();
        self.consume(MESSAGES, &frame);
        Some(source)
    }

    /// Frees a frame's credit. If its sender's next frame is here, that goes to the back of the queue.
    fn consume(&mut self, kind: u32, frame: &Frame) {
        let channel = &mut self.link(frame.source).inbound[kind as usize];
        channel.free_credit(frame.body().len());
        let has_next = channel.front().is_some();
        self.ready[kind as usize].extend(has_next.then_some(frame.source));
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::super::wire;
    use super::*;
    use crate::transport::frame::MAX_BODY;

    const TOKEN: u64 = 0x0123_4567_89ab_cdef;
    const CHANNELS: [VirtualChannel; 2] = [VirtualChannel::Native, VirtualChannel::Messages];

    /// PE 0 of a job of 1000, as `Fabric` drives it.
    struct Receiver {
        links: Links,
        on_loan: VecDeque<Frame>,
        /// By virtual channel, the source and body of each frame that has been given out.
        taken: [Vec<(u32, Vec<u8>)>; 2],
    }

    impl Receiver {
        fn new() -> Receiver {
            Receiver { links: Links::new(0, 1000, TOKEN), on_loan: VecDeque::new(), taken: Default::default() }
        }

        fn lend(&mut self, frame: Frame) {
            assert!(self.on_loan.iter().all(|other| other.source != frame.source), "two loans from one sender");
            self.taken[0].push((frame.source, frame.body().to_vec()));
            self.on_loan.push_back(frame);
        }

        fn arrive(&mut self, bytes: &[u8], may_lend: bool) -> Result<()> {
            let Some((header, body)) = wire::split(bytes, TOKEN) else { return Ok(()) };
            match self.links.accept(header, body, may_lend)? {
                Arrival::Lent => self.lend(Frame::copied(header.source, Tag::default(), body)),
                Arrival::Absorbed => {}
                Arrival::Notice(error) => return Err(error),
            }
            Ok(())
        }

        /// Ends one loan, starts one and takes one message, as far as it can. False if it could do none of them.
        fn work(&mut self) -> bool {
            let released = self.on_loan.pop_front().map(|frame| self.links.release(&frame));
            let lent = self.links.lend_copy().map(|frame| self.lend(frame));
            let took = self.links.take_message(|source, body| {
                self.taken[1].push((source, body.to_vec()));
                true
            });
            released.is_some() || lent.is_some() || took.is_some()
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn frames_come_in_order_and_within_credit_however_they_overtake(
            frames in vec((0..2usize, prop_oneof![3 => 1..9usize, 1 => Just(MAX_BODY)]), 1..60),
            picks: [(Index, bool, bool); 7],
        ) {
            let (mut sender, mut receiver) = (Links::new(1, 1000, TOKEN), Receiver::new());
            let (mut sent, mut in_flight) = (<[Vec<(u32, Vec<u8>)>; 2]>::default(), Vec::new());
            let mut unsent = frames.iter().enumerate().peekable();
            for (pick, may_lend, works) in picks.iter().cycle() {
                while let Some(&(number, &(channel, len))) = unsent.peek()
                    && let Some(header) = sender.data_header(0, CHANNELS[channel], Tag::default(), len)
                {
                    in_flight.push([bytemuck::bytes_of(&header), &vec![number as u8; len]].concat());
                    sent[channel].push((1, vec![number as u8; len]));
                    let ahead = sent[channel][receiver.taken[channel].len()..].iter().map(|frame| frame.1.len());
                    prop_assert!(ahead.sum::<usize>() <= sender.credit as usize);
                    unsent.next();
                }
                if !in_flight.is_empty() {
                    receiver.arrive(&in_flight.swap_remove(pick.index(in_flight.len())), *may_lend).unwrap();
                    _ = *works && receiver.work();
                } else if receiver.links.owes_credit(1) {
                    sender.accept(receiver.links.header(1, CONTROL), &[], true).unwrap();
                } else if !receiver.work() {
                    break;
                }
            }
            prop_assert!(unsent.peek().is_none(), "the sender is stuck without credit");
            prop_assert!(receiver.taken == sent);
        }

        #[test]
        fn fuzzed_frames_are_dropped_refused_or_given_out_at_most_once(
            steps in vec((
                prop_oneof![20 => Just(TOKEN), 1 => any::<u64>()],
                [prop_oneof![40 => 0..2u32, 10 => 0..5u32, 1 => any::<u32>()], prop_oneof![40 => 0..2u32, 5 => 0..5u32, 1 => any::<u32>()],
                    prop_oneof![20 => 0..6u32, 1 => 0..300u32, 1 => any::<u32>()]],
                vec(any::<u8>(), 0..100),
                any::<(bool, bool)>(),
            ), 0..40)
        ) {
            let (mut receiver, mut accepted) = (Receiver::new(), [0; 2]);
            for (token, fields, rest, (may_lend, works)) in steps {
                let bytes = [&token.to_ne_bytes(), bytemuck::cast_slice(&fields), &rest[..]].concat();
                let is_ours = token == TOKEN && bytes.len() >= wire::HEADER;
                match receiver.arrive(&bytes, may_lend) {
                    Ok(()) if is_ours && fields[1] < 2 => accepted[fields[1] as usize] += 1,
                    Ok(()) => prop_assert!(!is_ours || fields[1] == CONTROL),
                    Err(error) => prop_assert!(is_ours && error.pes.iter().all(|_| fields[0] < 1000)),
                }
                _ = works && receiver.work();
            }
            while receiver.work() {}
            prop_assert!(CHANNELS.iter().all(|&channel| !receiver.links.has_ready(channel)));
            prop_assert!(receiver.taken[0].len() <= accepted[0] && receiver.taken[1].len() <= accepted[1]);
        }
    }
}
