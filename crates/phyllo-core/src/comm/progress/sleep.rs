//! The progress thread's one blocking call: a wait for its doorbell, one more descriptor, or the loss of a local peer.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::departure;
use super::engine::Engine;
use crate::Result;

/// True if `source` ended the wait. Fails if a local peer has gone.
pub fn sleep(
    engine: &Engine,
    doorbell: &OwnedFd,
    source: Option<BorrowedFd<'_>>,
    timeout: Option<Duration>,
) -> Result<bool> {
    let finishing = || engine.finishing.load(SeqCst);
    let local_peers = if finishing() { &[] } else { engine.host.local_peers() };
    let mut set: Vec<_> = local_peers.iter().map(|peer| PollFd::new(&peer.doorbell, PollFlags::empty())).collect();
    set.push(PollFd::new(doorbell, PollFlags::IN));
    set.extend(source.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)));
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    // A signal only ends the sleep early.
    let _ = poll(&mut set, timeout.as_ref());

    let shows = |place: usize, flag| set.get(place).is_some_and(|entry| entry.revents().contains(flag));
    let gone: Vec<_> = local_peers.iter().filter(|peer| shows(peer.rank, PollFlags::ERR)).collect();
    if !gone.is_empty() && !finishing() {
        return Err(departure::loss(engine, gone));
    }
    if shows(local_peers.len(), PollFlags::IN) {
        // Any bytes left in the pipe only end the next sleep early.
        let _ = rustix::io::read(doorbell, &mut [0; 256]);
    }
    Ok(shows(local_peers.len() + 1, PollFlags::IN))
}
