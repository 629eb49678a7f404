mod input;
mod job;
mod output;
mod scope;
mod spool;
mod stdio;
mod terminal;

pub use self::job::{Hold, Job, Phase, Presence, State};
pub use self::output::Readers;
pub use self::scope::{CommandScope, MARK, Scope, ShellTree};
pub use self::spool::{Spool, SpoolUsage, TOTAL_BYTES};
pub use self::stdio::{Conduit, connect_pipes, connect_terminal, feed};
pub use self::terminal::{Terminal, is_being_read};
