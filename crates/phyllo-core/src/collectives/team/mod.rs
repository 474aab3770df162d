//! Teams, and the backends that run their collectives.

mod backend;
mod member;
mod membership;

pub use self::backend::{Backend, Builtin};
pub use self::member::Team;
pub use self::membership::Collectives;
