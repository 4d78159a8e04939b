//! The relay's decisions, with no socket and no clock: the daemon and the simulation run the same code.

mod caution;
mod holds;
mod packer;
mod replay;
pub mod resume;
pub mod review;
#[cfg(test)]
mod tests;
mod topics;
mod tracker;

pub use caution::{BATCH_LOAD, Caution, Setback};
pub use holds::{Holds, MAX_HELD};
pub use packer::{Packer, Step};
pub use replay::Replay;
pub use topics::{Topics, key_hash};
pub use tracker::Tracker;
