//! What a server and its own client say beyond requests and results.

use bytes::{Buf, BufMut, Bytes};
use cofferdam_protocol::Size;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A client that accepts this gets [`Frame`]s, unless the first thing to say is the result or the error.
pub const FRAMES: &str = "application/vnd.cofferdam.frames";
/// The media type of a tree.
pub const TAR: &str = "application/x-tar";
/// While a job is silent, its answer has a `Begun` frame this often.
pub const HEARTBEAT: std::time::Duration = std::time::Duration::from_secs(2);
/// The request header that holds an [`Attachment`], in JSON.
pub const ATTACHMENT: &str = "cofferdam-attachment";
/// Where a call under way takes a [`Control`] by POST, and input by PUT.
pub const CALL_PATH: &str = "/v1/calls/{call}";
/// The most input that one PUT carries.
pub const MAX_INPUT: usize = 256 << 10;

/// Which streams a client has for a call, and where they stand.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Attachment {
    /// A random number that the client has drawn for the call, and keeps for its repeats.
    pub call: u64,
    /// For stdout and stderr, if it takes them: how much it has.
    pub output: [Option<u64>; 2],
    /// If it has input: the offset from which it will send that.
    pub input: Option<u64>,
    /// The size of the person's terminal.
    pub size: Option<Size>,
}

/// An order for a call that is under way, or about to arrive.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Control {
    /// End the call, and a command that it has started.
    pub cancel: bool,
    /// Have the call return, and let the command go on.
    pub leave: bool,
    /// The terminal's new columns and rows.
    pub size: Option<Size>,
}

/// Where a piece of a call's input belongs. An empty piece is the end.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InputPiece {
    /// How much input comes before it. What the server has already is passed over.
    pub offset: u64,
}

/// The answer to a piece of input.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct InputTaken {
    /// False if the call takes no more.
    pub open: bool,
}

/// A part of a streamed answer: its length in four bytes, its kind in one, an offset in eight, and its bytes.
#[derive(Debug)]
pub struct Frame {
    /// What the bytes are.
    pub kind: FrameKind,
    /// Of output: where in its stream the bytes begin.
    pub offset: u64,
    /// Output as it is, and anything else in JSON.
    pub bytes: Bytes,
}

/// What a [`Frame`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    /// A command's stdout, or what is downloaded.
    Stdout,
    /// A command's stderr.
    Stderr,
    /// A [`Notice`](crate::Notice).
    Notice,
    /// The result, which is last.
    Result,
    /// A [`Failed`](crate::Failed), which is last.
    Error,
    /// Nothing but a sign that the call is under way.
    Begun,
}

impl Frame {
    const HEAD: usize = 9;

    /// What comes before its bytes.
    pub fn head(&self) -> Bytes {
        let mut head = Vec::with_capacity(4 + Self::HEAD);
        head.put_u32((Self::HEAD + self.bytes.len()) as u32);
        head.put_u8(self.kind as u8);
        head.put_u64(self.offset);
        head.into()
    }

    /// Reads what follows a length.
    pub fn decode(mut bytes: Bytes) -> Option<Self> {
        use FrameKind::*;
        let kind =
            *[Stdout, Stderr, Notice, Result, Error, Begun].get(usize::from(bytes.try_get_u8().ok()?))?;
        Some(Self { kind, offset: bytes.try_get_u64().ok()?, bytes })
    }
}
