//! What a sandbox is to be. Every door sets options by name through [`Spec::set`], so they all agree.
#![allow(missing_docs, reason = "an option's help is in the table")]

mod builder;
pub mod compose;
pub mod destination;
mod engine_values;
mod env_file;
pub mod file;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod gateway;
mod image;
mod inherit;
mod member;
mod mount;
mod names;
mod options;
mod port;
mod secret;
mod table;

pub use self::builder::Spec;
pub use self::destination::{Destination, Host};
pub use self::env_file::variable;

pub use self::image::ImageReference;
pub use self::member::{Condition, GroupNetwork, Healthcheck, Member};
pub use self::mount::{Mount, Relabel, Source};
pub use self::names::{
    check_destination, check_name, check_name_or_member, check_snapshot_label, has_labels, image_name, label,
};
pub use self::options::{
    BackendKind, DEFAULT_SHM_SIZE, DEFAULT_STORAGE_SIZE, Network, OperatorNetwork, Options, Pull,
    RepairPolicy,
};
pub use self::port::Port;
pub use self::secret::{SecretValues, placeholder};
pub use self::table::{CAPABILITIES, Kind, OPTIONS, find, schema};
