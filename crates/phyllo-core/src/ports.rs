//! The ports of the services, which `world.rs` wires.

use crate::comm::port::FIRST_SERVICE;

pub const RMA: u8 = FIRST_SERVICE;
pub const COLLECTIVES: u8 = FIRST_SERVICE + 1;
