pub mod input;
pub mod job;
pub mod output;
pub mod scope;
pub mod spool;
pub mod stdio;
pub mod terminal;
