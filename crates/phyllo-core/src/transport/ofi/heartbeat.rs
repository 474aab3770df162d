//! Notices a silent host. libfabric does not: it may give an error, nothing, or "try again" for ever.
//!
//! A PE watches each PE of another host that it has had any contact with, and starts with one on the next host,
//! so every PE is watched and no connection is made only for the sake of all-to-all heartbeats.

use std::time::{Duration, Instant};

use super::Fabric;
use super::wire::CONTROL;
use crate::memory::host::Host;
use crate::{Error, Kind, Result};

/// Ticks in the time-out. Silence is counted in them, so time for which this PE was itself stopped does not count.
const TICKS: u32 = 10;

#[derive(Default)]
pub struct Pulse {
    /// Whether anything has gone to the peer since the last tick.
    pub spoke: bool,
    /// Ticks since anything came from it.
    pub silence: u32,
}

fn members(leaders: &[u32], leader: u32) -> Vec<u32> {
    (0..).zip(leaders).filter(|(_, other)| **other == leader).map(|(pe, _)| pe).collect()
}

/// The PE in this one's place on the next host, if there is another host.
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

fn in_seconds(time: Duration) -> String {
    format!("{} s", time.as_millis() as f64 / 1000.0)
}

impl Fabric {
    fn watched(&self) -> impl Iterator<Item = (u32, &Pulse)> {
        let Host { leaders, pe: own, .. } = &*self.host;
        let is_remote = move |pe: &&u32| leaders[**pe as usize] != leaders[*own as usize];
        self.contacts.iter().filter(is_remote).filter_map(|&pe| Some((pe, &self.links[pe as usize].as_ref()?.pulse)))
    }

    /// Does nothing before `next_beat`.
    pub(super) fn beat(&mut self, now: Instant) -> Result<()> {
        if now < self.next_beat {
            return Ok(());
        }
        self.next_beat = now + self.timeout / TICKS;
        // JavaScript may hold the lease, and a stopped PE must read what came meanwhile.
        self.drive()?;
        self.note_senders();
        let watched: Vec<u32> = self.watched().map(|(pe, _)| pe).collect();
        for pe in watched {
            self.link(pe).pulse.silence += 1;
            if !std::mem::take(&mut self.link(pe).pulse.spoke) {
                self.transmit(pe, CONTROL, 0, Default::default(), &[], None)?;
                self.link(pe).pulse.spoke = false;
            }
        }
        // A PE that has finished still beats, since a slower one still listens.
        if self.queue.finishing {
            return Ok(());
        }
        if self.watched().any(|(_, pulse)| pulse.silence >= TICKS) {
            self.found_silence = true;
            return Err(self.silence());
        }
        if let Some(pe) = self.queue.age(TICKS) {
            let (own, time) = (self.host.pe, in_seconds(self.timeout));
            let message = format!("PE {own} could not reach PE {pe} through \"{}\" for {time}", self.provider);
            return Err(Error::new(Kind::Network, message).blaming([pe]));
        }
        Ok(())
    }

    /// Blames the silent PEs, and with them the rest of their hosts unless one of those is still heard.
    fn silence(&self) -> Error {
        let leader = |pe: u32| self.host.leaders[pe as usize];
        let (silent, heard): (Vec<_>, Vec<_>) = self.watched().partition(|(_, pulse)| pulse.silence > TICKS / 2);
        let is_lost = |&pe: &u32| {
            let host_is_heard = heard.iter().any(|other| leader(other.0) == leader(pe));
            silent.iter().any(|other| other.0 == pe || (leader(other.0) == leader(pe) && !host_is_heard))
        };
        let lost: Vec<u32> = (0..self.host.size() as u32).filter(is_lost).collect();
        let (own, names, time) = (self.host.pe, name_all(&lost), in_seconds(self.timeout));
        let message = format!(
            "PE {own} heard nothing from {names} within {time} (heartbeatTimeoutMs): \
             a host is down, a link is cut or a process is stopped"
        );
        Error::new(Kind::Network, message).blaming(lost)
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
