//! Ways for the library's process to break a promise on purpose, each of which the checks must catch.

use clap::ValueEnum;
use cofferdam::Sandbox;
use serde_json::{Value, json};

use crate::request::Request;

#[derive(Clone, Copy, ValueEnum)]
pub enum Cheat {
    WriteNothing,
    WriteHalf,
    EditTwice,
    ReadHalf,
    SendTwice,
    SkipAByte,
    KillNothing,
    ForgetShellState,
    RunTwiceInShell,
    /// For the soak
    LeakMemory,
    /// For the soak
    LeakDescriptors,
    /// For the soak: leaves a process in the sandbox for each job
    LeakProcesses,
}

impl Cheat {
    pub async fn perform(
        self,
        sandbox: &Sandbox,
        mut request: Request,
        id: Option<String>,
    ) -> cofferdam::Result<(u8, Value)> {
        match (self, &mut request) {
            (Self::WriteNothing, Request::Write { content, .. }) => {
                return Ok((0, json!({ "size_after": content.len(), "repairs": [] })));
            }
            (Self::WriteHalf, Request::Write { content, .. }) => content.truncate(content.len() / 2),
            (Self::EditTwice, Request::Edit { .. })
            | (Self::SendTwice, Request::Send { .. })
            | (Self::RunTwiceInShell, Request::Exec { shell: Some(_), .. }) => {
                request.clone().perform(sandbox, None).await?;
            }
            (Self::ReadHalf, Request::Read { .. }) => {
                let (status, mut reply) = request.perform(sandbox, id).await?;
                reply["text"] = reply["text"].as_str().map(|text| &text[..text.len() / 2]).into();
                return Ok((status, reply));
            }
            (Self::SkipAByte, Request::Output { since, .. }) => *since += 1,
            (Self::KillNothing, Request::Kill { job }) => {
                let look = Request::Output { job: job.clone(), since: 0 };
                let (status, mut reply) = look.perform(sandbox, None).await?;
                if reply["outcome"] == "running" {
                    reply["outcome"] = "cancelled".into();
                }
                return Ok((status, reply));
            }
            (Self::ForgetShellState, Request::Exec { shell: Some(shell), .. }) => {
                sandbox.exec(cofferdam::Command::script("unset trail").in_shell(&*shell)).await?;
            }
            (Self::LeakMemory, _) => std::mem::forget(std::hint::black_box(vec![1_u8; 2_000])),
            (Self::LeakDescriptors, Request::Kill { .. }) => std::mem::forget(std::fs::File::open("/")),
            (Self::LeakProcesses, Request::Kill { .. }) => {
                sandbox.exec(cofferdam::Command::argv(["sleep", "3000"]).detach()).await?;
            }
            _ => {}
        }
        request.perform(sandbox, id).await
    }
}
