//! An engine's exec, as a byte stream. Only the guest's own program, or a shell to install it, is run this way.

use std::io;

use bollard::container::LogOutput;
use bollard::exec::{StartExecOptions, StartExecResults};
use bollard::models::ExecConfig;
use cofferdam_api::{Code, Error, Result};
use futures_util::{StreamExt, future};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::io::StreamReader;

use super::Engine;
use crate::backend::Stream;

/// Podman looks for detach keys even with no terminal, and cannot be told not to. No data will spell these out.
const DETACH_KEYS: &str = "ctrl-\\,ctrl-],q,ctrl-^,Z,ctrl-_,7,ctrl-f,x,ctrl-u,K,ctrl-b,j,ctrl-w,4,ctrl-e";

pub async fn attach(engine: &Engine, container: &str, argv: Vec<String>) -> Result<Stream> {
    let config = ExecConfig {
        cmd: Some(argv),
        user: Some("0:0".into()),
        // The default, the workspace, may have been deleted.
        working_dir: Some("/".into()),
        attach_stdin: Some(true),
        attach_stdout: Some(true),
        attach_stderr: Some(true),
        detach_keys: Some(DETACH_KEYS.into()),
        ..ExecConfig::default()
    };
    let started = engine.call("start a process in the container", async |docker| {
        let exec = docker.create_exec(container, config).await?;
        docker
            .start_exec(
                &exec.id,
                Some(StartExecOptions { output_capacity: Some(256 << 10), ..Default::default() }),
            )
            .await
    });
    let StartExecResults::Attached { output, input } = started.await? else {
        return Err(Error::new(Code::GuestUnavailable, "the engine did not attach to the relay"));
    };
    let mut spoke = false;
    let bytes = output.filter_map(move |frame| {
        future::ready(match frame {
            Ok(LogOutput::StdOut { message }) => {
                spoke = true;
                Some(Ok(message))
            }
            // Before any output it is the diagnosis; later it would corrupt the protocol.
            Ok(LogOutput::StdErr { message }) => (!spoke).then_some(Ok(message)),
            // Bollard gives a frame that was cut short as console output.
            Ok(_) | Err(_) => Some(Err(io::Error::from(io::ErrorKind::ConnectionAborted))),
        })
    });
    Ok(Stream {
        reader: Box::new(StreamReader::new(bytes)),
        writer: Box::new(input),
        reaches_guest: false,
        socket: None,
    })
}

/// Runs to the end, and gives the first of the output.
pub async fn run(engine: &Engine, container: &str, argv: Vec<String>, input: &[u8]) -> Result<Vec<u8>> {
    let Stream { reader, mut writer, .. } = attach(engine, container, argv).await?;
    let (mut output, mut reader) = (Vec::new(), reader.take(4_096));
    let feed = async {
        let _ = writer.write_all(input).await;
        let _ = writer.shutdown().await;
        future::pending().await
    };
    // A broken stream shows as missing output.
    tokio::select! {
        _ = reader.read_to_end(&mut output) => {}
        () = feed => {}
    }
    Ok(output)
}
