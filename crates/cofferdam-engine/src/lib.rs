//! Runs Cofferdam's operations on a state folder. This crate is a part of `cofferdam`, and no stable interface.

mod backend;
mod call;
mod doctor;
mod gc;
pub mod journal;
mod lifecycle;
mod link;
pub mod lock;
pub mod offload;
mod operations;
pub mod record;
mod sandbox;
mod state_folder;
mod supervisor;

pub use self::doctor::Check;
pub use self::gc::Collected;
pub use self::operations::Execute;
pub use self::sandbox::Sandbox;
pub use self::state_folder::StateFolder;
