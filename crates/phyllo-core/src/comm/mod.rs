//! Communication between PEs: the command queues, the progress engine, and the executor of operations that wait.
//! It moves frames and knows nothing of what they mean.

mod backoff;
mod blocking;
mod communicator;
mod executor;
mod progress;
mod queues;
mod service;
mod task;

pub use self::backoff::Backoff;
pub use self::communicator::Comm;
pub use self::executor::{Executor, Step, WaitMode};
pub use self::progress::refresh;
pub use self::queues::{FAILED_WORLDS, Queues, Reply};
pub use self::service::{Replies, Service, port};
pub use self::task::Buffers;
