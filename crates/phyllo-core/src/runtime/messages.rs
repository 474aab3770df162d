//! JavaScript's end of the message lane, and its going to sleep.

use std::time::Duration;

use super::spin::{BRIEF, Spin};
use super::{EXCHANGE_BYTES, REGISTERS, Runtime};
use crate::Result;
use crate::progress::Sleep;
use crate::transport::{Lane, MAX_BODY, Tag};

const INBOX_AT: usize = 8 * REGISTERS;

impl Runtime {
    /// Sends bytes in as many frames as they need. Returns the bytes that now wait for credit.
    #[inline]
    pub fn submit(&self, pe: u32, bytes: &[u8]) -> Result<usize> {
        self.shared.renew_lease();
        let mut net = self.net();
        for body in bytes.chunks(MAX_BODY) {
            net.send(pe, Lane::Messages, Tag::default(), body)?;
        }
        Ok(net.backlog_bytes(Lane::Messages))
    }

    pub fn message_backlog(&self) -> usize {
        let mut net = self.net();
        net.progress();
        net.backlog_bytes(Lane::Messages)
    }

    /// Makes progress, and with `receive` copies batches of messages to the exchange area, each after
    /// two u32s (source and length) and padded to 8 bytes. Returns the bytes copied, and whether
    /// anything else has happened since the last poll.
    pub fn poll(&self, receive: bool, patient: bool) -> Result<(usize, bool)> {
        self.shared.mark_awake();
        let mut spin = Spin::new(if patient { BRIEF } else { Duration::ZERO }, self.host.crowded);
        loop {
            self.shared.renew_lease();
            let mut net = self.net();
            net.progress();
            self.check(&net)?;
            let mut end = INBOX_AT;
            if receive && net.has_messages() {
                let inbox = self.exchange.span();
                let shared = self.host.uses_fabric && self.host.neighbours().len() > 1;
                net.take_messages(|from_fabric, source, body| {
                    // Neighbours leave room for the fabric, so that they cannot starve it.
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
            let news = self.seen_events.replace(net.events) != net.events;
            drop(net);
            if end > INBOX_AT || news || !spin.again(false) {
                return Ok((end - INBOX_AT, news));
            }
        }
    }

    /// Leaves progress to its thread. False if something has happened since the last poll.
    /// With `watching`, JavaScript has called `watch` on its own neighbour and then looked once more.
    pub fn sleep(&self, watching: bool) -> bool {
        let net = self.net();
        let quiet = !watching || (net.events == self.seen_events.get() && self.host.own().is_watching());
        if quiet {
            self.shared.mark_asleep(if watching { Sleep::UntilAnything } else { Sleep::UntilMessage });
        }
        quiet
    }
}
