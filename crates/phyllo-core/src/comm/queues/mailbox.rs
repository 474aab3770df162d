//! Frames that wait for a task: those of teams' collectives, and the answers to requests.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::port;
use crate::transport::Tag;
use crate::{Error, Kind, Result};

/// Where the answer to a request will be put. If the requester drops this, the answer is dropped as it arrives.
#[derive(Clone, Default)]
pub struct Reply(Arc<Mutex<Option<Result<Vec<u8>>>>>);

impl Reply {
    #[inline]
    pub fn take(&self) -> Result<Option<Vec<u8>>> {
        self.0.lock().take().transpose()
    }
}

#[derive(Default)]
struct TeamFrames {
    /// By source and stream.
    queues: FxHashMap<(u32, u32), VecDeque<Vec<u8>>>,
    /// Whether a frame has come since the last attempt to park.
    has_news: bool,
    parked_task: Option<u64>,
}

#[derive(Default)]
pub struct Mailbox {
    /// By channel.
    teams: FxHashMap<u64, TeamFrames>,
    team_frames: usize,
    /// By the request's number. Every request is answered, so none stays here.
    unanswered: FxHashMap<u64, Reply>,
    woken: Vec<u64>,
}

impl Mailbox {
    /// Frames and open requests together.
    pub fn entries(&self) -> usize {
        self.team_frames + self.unanswered.len()
    }

    #[inline]
    pub fn deliver(&mut self, source: u32, tag: Tag, body: &[u8]) {
        if tag.port == port::TEAM {
            let team = self.teams.entry(tag.context).or_default();
            team.queues.entry((source, tag.step)).or_default().push_back(body.to_vec());
            team.has_news = true;
            self.team_frames += 1;
            self.woken.extend(team.parked_task.take());
        } else if let Some(reply) = self.unanswered.remove(&tag.context) {
            *reply.0.lock() = Some(if tag.step == port::FREED { Err(freed(source)) } else { Ok(body.to_vec()) });
        }
    }

    /// A team's oldest frame with this source and tag.
    #[inline]
    pub fn take(&mut self, source: u32, tag: Tag) -> Option<Vec<u8>> {
        if self.team_frames == 0 {
            return None;
        }
        let frame = self.teams.get_mut(&tag.context)?.queues.get_mut(&(source, tag.step))?.pop_front()?;
        self.team_frames -= 1;
        Some(frame)
    }

    pub fn forget_team(&mut self, context: u64) {
        if let Some(team) = self.teams.remove(&context) {
            self.team_frames -= team.queues.values().map(VecDeque::len).sum::<usize>();
        }
    }

    pub fn expect_reply(&mut self, request: u64) -> Reply {
        self.unanswered.entry(request).or_default().clone()
    }

    /// Has the team's next frame wake a task. False if one may have come since the task last looked.
    pub fn park(&mut self, context: u64, task: u64) -> bool {
        let team = self.teams.entry(context).or_default();
        team.parked_task = (!std::mem::take(&mut team.has_news)).then_some(task);
        team.parked_task.is_some()
    }

    /// A parked task for which a frame has come.
    pub fn take_woken(&mut self) -> Option<u64> {
        self.woken.pop()
    }
}

#[cold]
fn freed(pe: u32) -> Error {
    Error::new(Kind::Runtime, format!("an operation reached PE {pe} after its memory there was freed")).blaming([pe])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_parks_only_once_it_has_seen_every_frame() {
        let (mut mailbox, tag) = (Mailbox::default(), Tag { port: port::TEAM, context: 7, step: 0 });
        mailbox.deliver(1, tag, &[]);
        assert_eq!([mailbox.park(7, 99), mailbox.park(7, 99)], [false, true]);
        mailbox.deliver(1, Tag { context: 8, ..tag }, &[]);
        assert_eq!(mailbox.take_woken(), None);
        mailbox.deliver(2, tag, &[]);
        assert_eq!([mailbox.take_woken(), mailbox.take_woken()], [Some(99), None]);
        mailbox.forget_team(7);
        assert_eq!(mailbox.entries(), 1);
    }
}
