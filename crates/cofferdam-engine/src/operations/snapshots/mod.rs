//! Taking, restoring and comparing snapshots, and starting a sandbox from one.

mod compare;
mod journalled;
mod origin;
mod restore;
mod take;
