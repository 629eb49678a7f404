//! File calls. They run in the guest, so they work on every backend and go through repair like any call.

mod contents;
mod copy;
mod exchange;
mod paths;
mod search;
