//! The tools that agents call. Each is defined once, for JSON lines, MCP and HTTP, as an adapter over typed requests.

mod advice;
mod arguments;
mod call;
mod catalog;
mod desktop;
mod exec;
mod files;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod image;
mod job;
mod lenient;
mod opening;
mod output;
mod parse;
mod pentagi;
mod platform;
mod progress;
mod prose;
mod read;
mod schema;
mod search;
mod session;
mod snapshots;

pub use self::advice::explain;
pub use self::call::{Audience, Rights, ToolCall};
pub use self::catalog::{Effect, Format, Set, TOOLS, Tool, find};
pub use self::opening::Opening;
pub use self::output::failure;
pub use self::parse::{MAX_REQUEST, parse};
pub use self::platform::{DEFAULT_SHELL, instructions};
pub use self::progress::Progress;
pub use self::session::Session;
#[cfg(feature = "serve")]
pub use self::{
    arguments::reserve_large_result,
    output::{put_first, size_of},
    parse::check_values,
    schema::merge_constants,
};
