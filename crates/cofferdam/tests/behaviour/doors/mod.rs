//! The doors for agents.

pub const MODULES: &[&[crate::Case]] = &[];
