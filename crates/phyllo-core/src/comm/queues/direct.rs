//! Taking an awaited frame without a copy to the mailbox.

use super::Queues;
use crate::transport::Tag;

impl Queues {
    /// As `Mailbox::take`, but it also looks for the frame itself, and lends it to `user` where it lies.
    #[inline]
    pub fn take_with<R>(&mut self, source: u32, tag: Tag, mut user: impl FnMut(&[u8]) -> R) -> Option<R> {
        if let Some(body) = self.mailbox.take(source, tag) {
            return Some(user(&body));
        }
        let (mut result, mut blocked) = (None, false);
        let offered = self.transports.shm.offer_next(source, |found, body| {
            blocked = found != tag;
            result = (!blocked).then(|| user(body));
            !blocked
        });
        if self.or_fail(offered)? && !blocked {
            return result;
        }
        self.progress();
        self.mailbox.take(source, tag).map(|body| user(&body))
    }
}
