//! Services, which answer peers' requests without JavaScript, and the ports that name them.

use crate::Result;
use crate::transport::Tag;

/// A frame's port says who takes it.
pub mod port {
    /// The mailbox keeps the frame, under the tag's context and step, until a task asks for it.
    pub const MAILBOX: u8 = 0;
    /// The frame answers the request whose number is the tag's context.
    pub const REPLY: u8 = 1;
    /// The frame is a local peer's notice that the job has failed.
    pub const FAILURE: u8 = 2;
    /// This port and those above it are free for services.
    pub const FIRST_SERVICE: u8 = 3;
}

/// The step of a reply to a request that named a freed block.
pub const FREED: u32 = 1;

/// Runs on whichever thread makes progress, one request at a time, outside the queues' lock. So it may compute for long,
/// but it must never wait for a peer. The sender's later frames, on every port, wait until it returns.
pub trait Service: Send {
    /// An error ends the job.
    fn serve(&mut self, source: u32, tag: Tag, body: &[u8], replies: &mut Replies) -> Result<()>;
}

/// Frames that go out once the service has returned.
#[derive(Default)]
pub struct Replies(pub(super) Vec<(u32, Tag, Vec<u8>)>);

impl Replies {
    pub fn answer(&mut self, source: u32, request: Tag, body: Vec<u8>) {
        self.0.push((source, Tag { port: port::REPLY, step: 0, ..request }, body));
    }

    /// Answers a request whose block has been freed. Its sender has most likely timed out, so the job goes on.
    pub fn refuse(&mut self, source: u32, request: Tag) {
        self.0.push((source, Tag { port: port::REPLY, step: FREED, ..request }, Vec::new()));
    }
}
