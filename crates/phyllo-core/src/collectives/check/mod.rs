//! Finding members that disagree about a collective, or that never call it.

mod history;
mod service;
pub mod signature;

pub use self::history::{Histories, History};
pub use self::service::{HistoryService, abandon, inquire};
pub use self::signature::{Collective, Signature, corrupt};
