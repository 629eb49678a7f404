//! Shell scripts for places that are reached through a shell.
//!
//! The only command line is [`BOOTSTRAP`], which is fixed. A script and its quoted arguments follow on stdin, so
//! nothing of the user's meets a login shell, a process list or an audit log.

mod survey;

use std::fmt::Write;

use bytes::Bytes;
use cofferdam_api::{Code, Error, Result};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::Stream;

pub use self::survey::Survey;

/// For `sh -c`. In single quotes it means the same to every login shell, csh and fish too.
pub const BOOTSTRAP: &str = r#"read -r script && eval "$(printf %b "$script")""#;

const BEGIN: &[u8] = b"cofferdam-begin\n";
const END: &[u8] = b"\ncofferdam-end ";
const MAX_OUTPUT: u64 = 4 << 20;

/// Defines `receive PATH SIZE`.
pub const RECEIVE: &str = include_str!("receive.sh");

pub struct Script {
    text: String,
    input: Bytes,
}

/// What a script that ran to its end printed, on either stream.
pub struct Ran {
    pub status: u8,
    pub output: Vec<u8>,
}

/// The bytes as one word that `printf %b` turns back into them.
pub fn escaped(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut word, &byte| {
        match byte {
            b'!'..=b'~' if byte != b'\\' => word.push(byte.into()),
            _ => drop(write!(word, "\\0{byte:03o}")),
        }
        word
    })
}

fn with_arguments(text: &str, arguments: &[&str]) -> String {
    let quoted: String = arguments.iter().map(|word| format!(" '{}'", word.replace('\'', r"'\''"))).collect();
    format!("set --{quoted}\necho cofferdam-begin\n{text}")
}

impl Script {
    /// One that stops at its first error, and says when it has ended.
    pub fn new(text: &str, arguments: &[&str]) -> Self {
        // The shell itself keeps stderr open: containerd closes stdin when that ends.
        let text = format!("(\nset -e\n{text}\n) 2>&1\nprintf '\\ncofferdam-end %s\\n' $?");
        Self { text: with_arguments(&text, arguments), input: Bytes::new() }
    }

    /// One that gives the stream over to a program. Its complaints come first, as noise.
    pub fn becoming(argv: &[&str]) -> Self {
        Self { text: with_arguments(r#"exec "$@" 2>&1"#, argv), input: Bytes::new() }
    }

    pub fn with_input(self, input: Bytes) -> Self {
        Self { input, ..self }
    }

    /// Sends the script to a shell that runs [`BOOTSTRAP`], and skips whatever the login printed.
    /// If the script never began, the error is the last of that.
    pub async fn begin(&self, Stream { reader, mut writer, .. }: Stream) -> Result<Stream, String> {
        // A shell that has left shows as end-of-file.
        let _ = writer.write_all((escaped(self.text.as_bytes()) + "\n").as_bytes()).await;
        let _ = writer.flush().await;
        let (mut reader, mut noise) = (BufReader::new(reader).take(MAX_OUTPUT), Vec::new());
        while !noise.ends_with(BEGIN) {
            if !reader.read_until(b'\n', &mut noise).await.is_ok_and(|count| count > 0) {
                return Err(String::from_utf8_lossy(&noise[noise.len().saturating_sub(1_000)..]).into());
            }
        }
        Ok(Stream { reader: Box::new(reader.into_inner()), writer, reaches_guest: false, socket: None })
    }

    /// Feeds a script that has begun, and waits for its end.
    pub async fn finish(&self, Stream { reader, mut writer, .. }: Stream) -> Result<Ran> {
        let feed = async {
            let _ = writer.write_all(&self.input).await;
            let _ = writer.flush().await;
            std::future::pending().await
        };
        let read = async {
            let (mut reader, mut output) = (BufReader::new(reader).take(MAX_OUTPUT), Vec::new());
            loop {
                let line = output.len().saturating_sub(1);
                reader.read_until(b'\n', &mut output).await.ok().filter(|count| *count > 0)?;
                if let Some(status) = output[line..].strip_prefix(END) {
                    let status = std::str::from_utf8(status).ok()?.strip_suffix('\n')?.parse().ok()?;
                    output.truncate(line);
                    return Some(Ran { status, output });
                }
            }
        };
        let ran = tokio::select! {
            ran = read => ran,
            never = feed => never,
        };
        ran.ok_or_else(|| Error::new(Code::BackendUnreachable, "the connection broke"))
    }
}

impl Ran {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.output).into()
    }

    pub fn succeeded(self, action: &str, hint: &str) -> Result<Self> {
        if self.status == 0 {
            return Ok(self);
        }
        let error = Error::new(Code::GuestUnavailable, format!("could not {action}"));
        Err(error.with_hint(hint).with_cause(format_args!(
            "{} (exit code {})",
            self.text().trim(),
            self.status
        )))
    }
}

#[cfg(test)]
mod tests {
    use std::process::Stdio;

    use super::*;

    async fn run(script: Script) -> Result<Ran> {
        let mut shell = tokio::process::Command::new("sh");
        shell.args(["-c", &format!("printf 'a login with no newline'; {BOOTSTRAP}")]);
        let mut shell = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (reader, writer) = (shell.stdout.take().unwrap(), shell.stdin.take().unwrap());
        let stream =
            Stream { reader: Box::new(reader), writer: Box::new(writer), reaches_guest: false, socket: None };
        script.finish(script.begin(stream).await.unwrap()).await
    }

    #[tokio::test]
    async fn arguments_stay_text_and_bytes_stay_bytes() {
        let (text, bytes) = ("$(exit 1) `x` 'q' \"d\" \\n %s * \n é\n", Vec::from_iter(0..=255));
        let script =
            Script::new(r#"printf %s "$1"; printf %b "$2"; head -c 2; exit 3"#, &[text, &escaped(&bytes)]);
        let ran = run(script.with_input("in".into())).await.unwrap();
        assert_eq!((ran.status, ran.output), (3, [text.as_bytes(), &bytes, b"in"].concat()));
    }

    #[tokio::test]
    async fn a_script_that_is_cut_short_has_no_result() {
        assert!(run(Script::new("kill -KILL $$", &[])).await.is_err_and(|error| error.retryable()));
    }
}
