//! JavaScript's end of the message channel, and its going to sleep.

use std::cell::Cell;
use std::time::Duration;

use super::spin::{BRIEF, Spin};
use super::{Comm, EXCHANGE_BYTES, REGISTERS};
use crate::Result;
use crate::comm::progress::Sleep;
use crate::transport::{MAX_BODY, Tag, VirtualChannel};
use phyllo_kernels::span::Span;

// The progress engine's calls take no arguments and return nothing, as each of those costs about as much as the call. These
// byte offsets are those of `src/runtime/exchange.ts`.
const WORDS_AT: usize = 8 * REGISTERS;
const SMALL_BATCH_AT: usize = WORDS_AT + 32;
const INBOX_AT: usize = 384;

/// The progress engine's u32s.
enum Word {
    /// In: 1 takes messages, and 2 waits briefly for something to happen.
    PollMode,
    /// Out: the bytes in the inbox, a multiple of 8, plus 1 if anything else has happened since the last poll.
    Polled,
    /// In: where the small batch goes, and its bytes.
    Target,
    Length,
    /// Out: the KiB of messages that wait for credit, rounded up.
    Backlog,
}

impl Comm {
    #[inline]
    fn word(&self, word: Word) -> &Cell<u32> {
        &self.exchange.span().cells().expect("a block is aligned")[WORDS_AT / 4 + word as usize]
    }

    /// Sends bytes in as many frames as they need.
    #[inline]
    pub fn submit(&self, pe: u32, bytes: &[u8]) -> Result<()> {
        let mut queues = self.queues();
        // A sender that never awaits renews the lease, and so must itself keep its backlog moving.
        if queues.backlog_bytes(VirtualChannel::Messages) > 0 {
            queues.progress();
        }
        for body in bytes.chunks(MAX_BODY) {
            queues.send(pe, VirtualChannel::Messages, Tag::default(), body)?;
        }
        self.word(Word::Backlog).set(queues.backlog_bytes(VirtualChannel::Messages).div_ceil(1024) as u32);
        self.shared.renew_lease();
        Ok(())
    }

    /// Sends the batch that JavaScript has copied to the exchange area.
    #[inline]
    pub fn submit_small(&self) -> Result<()> {
        let batch = self.exchange.span().slice(SMALL_BATCH_AT, self.word(Word::Length).get() as usize)?;
        batch.with_bytes(|bytes| self.submit(self.word(Word::Target).get(), bytes))
    }

    /// Makes progress, and copies batches of messages to the inbox, each after two u32s (source and
    /// length) and padded to 8 bytes.
    #[inline]
    pub fn poll(&self) -> Result<()> {
        let mode = self.word(Word::PollMode).get();
        let (receive, patient) = (mode & 1 != 0, mode & 2 != 0);
        self.shared.mark_awake();
        let mut spin = Spin::new(if patient { BRIEF } else { Duration::ZERO }, self.host.oversubscribed);
        loop {
            self.shared.renew_lease();
            let mut queues = self.queues();
            queues.progress();
            self.check(&queues)?;
            let mut end = INBOX_AT;
            if receive && queues.has_messages() {
                let inbox = self.exchange.span();
                let shared = self.host.uses_fabric && self.host.local_peers().len() > 1;
                queues.take_messages(|from_fabric, source, body| {
                    // Local peers leave room for the fabric, so that they cannot starve it.
                    let limit = if shared && !from_fabric { EXCHANGE_BYTES / 2 } else { EXCHANGE_BYTES };
                    let next = end + 8 + body.len().next_multiple_of(8);
                    let accepted = next <= limit
                        && inbox.write(end, bytemuck::bytes_of(&[source, body.len() as u32])).is_ok()
                        && inbox.write(end + 8, body).is_ok();
                    if accepted {
                        end = next;
                    }
                    accepted
                });
            }
            let news = self.seen_events.replace(queues.events) != queues.events;
            drop(queues);
            if end > INBOX_AT || news || !spin.again(false) {
                self.word(Word::Polled).set((end - INBOX_AT) as u32 | u32::from(news));
                return Ok(());
            }
        }
    }

    /// Forgets the watched elements.
    pub fn unwatch(&self) {
        self.shared.watch.lock().clear();
        self.host.own().unwatch();
    }

    /// Has the next sleep end once elements of the heap differ from `seen`.
    pub fn watch_elements(&self, elements: Span<'_>, seen: &[u8]) -> Result<()> {
        self.shared.watch.lock().add(self.heap.mapping().span(), elements, seen)
    }

    /// Leaves progress to its thread. False if something has happened since the last poll.
    /// With `watching`, JavaScript has stepped its tasks since its last poll.
    pub fn sleep(&self, watching: bool) -> bool {
        let queues = self.queues();
        let quiet = !watching || queues.events == self.seen_events.get();
        if quiet {
            self.shared.watch.lock().events = queues.events;
            self.shared.mark_asleep(if watching { Sleep::UntilAnything } else { Sleep::UntilMessage });
        }
        quiet
    }
}
