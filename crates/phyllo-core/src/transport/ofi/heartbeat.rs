//! A heartbeat failure detector. libfabric has none: for a dead host it may give an error, nothing, or "try again".
//!
//! A PE watches the PEs of other hosts with which it has had contact. At the start it contacts one on the next host,
//! so every PE is watched, and no all-to-all connections are made for the sake of heartbeats.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::links::Links;
use crate::memory::host::Host;
use crate::{Error, Kind, Result};

/// The ticks in one time-out. Silence is counted in ticks, so time for which this PE was itself stopped is left out.
pub const TICKS: u32 = 10;

fn members(leaders: &[u32], leader: u32) -> Vec<u32> {
    (0..).zip(leaders).filter(|(_, other)| **other == leader).map(|(pe, _)| pe).collect()
}

/// The PE that has this one's rank on the next host, counting round if that host is smaller. None on one host.
pub fn counterpart(leaders: &[u32], pe: u32) -> Option<u32> {
    let own = leaders[pe as usize];
    let next = leaders.iter().copied().filter(|&leader| leader != own).min_by_key(|leader| leader.wrapping_sub(own))?;
    let place = members(leaders, own).partition_point(|&member| member < pe);
    members(leaders, next).into_iter().cycle().nth(place)
}

/// Such as "PE 4", "PEs 2 and 3" or "PEs 0 to 7 and 12".
fn name_all(pes: &[u32]) -> String {
    let name_run = |run: &[u32]| match run {
        [first, _, .., last] => vec![format!("{first} to {last}")],
        _ => run.iter().map(u32::to_string).collect(),
    };
    let mut runs: Vec<String> = pes.chunk_by(|a, b| a + 1 == *b).flat_map(name_run).collect();
    let last = runs.pop().unwrap_or_default();
    let rest = if runs.is_empty() { String::new() } else { runs.join(", ") + " and " };
    format!("{} {rest}{last}", if pes.len() == 1 { "PE" } else { "PEs" })
}

pub struct Heartbeats {
    host: Arc<Host>,
    timeout: Duration,
    pub next_tick: Instant,
}

impl Heartbeats {
    pub fn new(host: Arc<Host>, timeout: Duration) -> Heartbeats {
        Heartbeats { host, timeout, next_tick: Instant::now() }
    }

    /// Whether a tick is due. If so, the next one is scheduled.
    pub fn start_tick(&mut self, now: Instant) -> bool {
        let is_due = now >= self.next_tick;
        if is_due {
            self.next_tick = now + self.timeout / TICKS;
        }
        is_due
    }

    /// Counts a tick of silence for every watched PE, and returns those that need a heartbeat from this one.
    pub fn count_tick(&self, links: &mut Links) -> Vec<u32> {
        let mut watched = self.watched(links);
        watched.retain(|&pe| {
            let link = links.link(pe);
            link.silent_ticks += 1;
            !std::mem::take(&mut link.has_sent)
        });
        watched
    }

    /// Fails once a watched PE has been silent for the time-out. The error blames every PE that has been silent for
    /// half of it, and the rest of their hosts unless one of those PEs is still heard.
    pub fn check_silence(&self, links: &mut Links) -> Result<()> {
        let watched = self.watched(links);
        if watched.iter().all(|&pe| links.link(pe).silent_ticks < TICKS) {
            return Ok(());
        }
        let (silent, heard): (Vec<u32>, Vec<u32>) =
            watched.iter().partition(|&&pe| links.link(pe).silent_ticks > TICKS / 2);
        let on_host_of = |pe: u32, others: &[u32]| others.iter().any(|&other| self.leader(other) == self.leader(pe));
        let is_lost = |&pe: &u32| silent.contains(&pe) || (on_host_of(pe, &silent) && !on_host_of(pe, &heard));
        let lost: Vec<u32> = (0..self.host.size() as u32).filter(is_lost).collect();
        let (own, names, seconds) = (self.host.pe, name_all(&lost), self.seconds());
        let message = format!(
            "PE {own} heard nothing from {names} within {seconds} s (heartbeatTimeoutMs): \
             a host is down, a link is cut or a process is stopped"
        );
        Err(Error::new(Kind::Network, message).blaming(lost))
    }

    /// The error for a PE whose operations the provider has refused for the whole time-out.
    pub fn unreachable(&self, pe: u32, provider: &str) -> Error {
        let (own, seconds) = (self.host.pe, self.seconds());
        let message = format!("PE {own} could not reach PE {pe} through \"{provider}\" for {seconds} s");
        Error::new(Kind::Network, message).blaming([pe])
    }

    fn watched(&self, links: &Links) -> Vec<u32> {
        links.contacts.iter().copied().filter(|&pe| self.leader(pe) != self.leader(self.host.pe)).collect()
    }

    fn leader(&self, pe: u32) -> u32 {
        self.host.leaders[pe as usize]
    }

    fn seconds(&self) -> f64 {
        self.timeout.as_millis() as f64 / 1000.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counterparts_form_a_ring_of_uneven_hosts() {
        let leaders = [0, 1, 0, 3, 0, 3];
        assert_eq!([0, 1, 2, 3, 4, 5].map(|pe| counterpart(&leaders, pe).unwrap()), [1, 3, 1, 0, 1, 2]);
        assert_eq!(counterpart(&[0, 0], 1), None);
    }

    #[test]
    fn runs_of_pes_are_named_briefly() {
        assert_eq!(name_all(&[4]), "PE 4");
        assert_eq!(name_all(&[2, 3]), "PEs 2 and 3");
        assert_eq!(name_all(&[0, 1, 2, 3, 7, 12]), "PEs 0 to 3, 7 and 12");
    }
}
