//! Advice that the guest gives, in the command line's words. The host knows it by them, and rewords it for other doors.

pub const READ_RANGE: &str = "Read a range of it, or raise --max-bytes.";
pub const ESCAPE_PATTERN: &str =
    "Escape its special characters, or pass --fixed-strings. For look-around, run `grep -P`.";
pub const LEAVE_OUT_USER: &str = "Leave out -u, or use a container (--image).";
pub const GIVE_SCRIPT: &str = "To run a shell script, pass it with -c.";
