//! Who takes a frame of the native channel.

use crate::Result;
use crate::transport::Tag;

/// Kept in the mailbox until a task asks for it; the channel is a team's number.
pub const TEAM: u8 = 0;
/// Handed to the requester; the channel is the number of the request that it answers.
pub const REPLY: u8 = 1;
// The other ports belong to services.
pub const REGION: u8 = 2;
pub const ARRAY: u8 = 3;
pub const COLLECTIVES: u8 = 6;
pub const FAILURE: u8 = 7;
pub const COUNT: usize = 8;

/// The step of a reply that says that the request named a block which has been freed.
pub const FREED: u32 = 1;

/// Answers requests on whichever thread makes progress, so it must never wait.
pub trait Service: Send {
    /// An error ends the job.
    fn serve(&mut self, source: u32, tag: Tag, body: &[u8], replies: &mut Replies) -> Result<()>;

    /// Takes up requests that it had to put off. True while any is left, so that it is called again soon.
    fn resume(&mut self, _replies: &mut Replies) -> Result<bool> {
        Ok(false)
    }
}

/// Frames that go out once the service has returned.
#[derive(Default)]
pub struct Replies(pub(super) Vec<(u32, Tag, Vec<u8>)>);

impl Replies {
    pub fn answer(&mut self, source: u32, request: Tag, body: Vec<u8>) {
        self.0.push((source, Tag { port: REPLY, step: 0, ..request }, body));
    }

    /// For a request whose block has been freed. Its sender has most likely timed out, so the job goes on.
    pub fn refuse(&mut self, source: u32, request: Tag) {
        self.0.push((source, Tag { port: REPLY, step: FREED, ..request }, Vec::new()));
    }
}
