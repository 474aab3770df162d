//! What the progress thread sleeps on: its doorbell, the fabric's queue or the alarm, and the loss of a local peer.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{Shared, ending};
use crate::Result;

/// True if `source` ended the wait. Fails if a local peer has gone.
pub fn wait(
    shared: &Shared,
    doorbell: &OwnedFd,
    source: Option<BorrowedFd<'_>>,
    timeout: Option<Duration>,
) -> Result<bool> {
    let finishing = || shared.finishing.load(SeqCst);
    let local_peers = if finishing() { &[] } else { shared.host.local_peers() };
    let mut set: Vec<_> = local_peers.iter().map(|peer| PollFd::new(&peer.doorbell, PollFlags::empty())).collect();
    set.push(PollFd::new(doorbell, PollFlags::IN));
    set.extend(source.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)));
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    // An interrupted wait is only a short one.
    let _ = poll(&mut set, timeout.as_ref());

    let shows = |place: usize, flag| set.get(place).is_some_and(|entry| entry.revents().contains(flag));
    let gone: Vec<_> = local_peers.iter().filter(|peer| shows(peer.rank, PollFlags::ERR)).collect();
    if !gone.is_empty() && !finishing() {
        return Err(ending::loss(shared, gone));
    }
    if shows(local_peers.len(), PollFlags::IN) {
        // Rings that are left only make the next wait a short one.
        let _ = rustix::io::read(doorbell, &mut [0; 256]);
    }
    Ok(shows(local_peers.len() + 1, PollFlags::IN))
}
