//! Commands, and the jobs that they are.

mod input;
mod job;
mod list;

mod waiting;
