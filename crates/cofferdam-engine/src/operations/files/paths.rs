//! Describing, making, renaming and removing paths.

use async_trait::async_trait;
use cofferdam_api::{Empty, Entry, MakeFolder, RemoveFile, Rename, Result, Stat};
use cofferdam_protocol::transfer::unexpected;
use cofferdam_protocol::{FileCall, Piece};

use super::exchange::{Files, Replies, no_input};
use crate::operations::execute::{Call, Execute};

#[async_trait]
impl Execute for Stat {
    async fn execute(self, Call { sandbox, options, .. }: Call<'_>) -> Result<Self::Output> {
        let files = Files { sandbox, options };
        let receive = |stream| async {
            let mut replies = Replies::new(stream);
            match replies.next().await?.0 {
                Piece::Entry(entry) => replies.summary().await.map(|_| Entry::new(&self.path, entry)),
                other => Err(unexpected(other).into()),
            }
        };
        files.exchange(FileCall::Stat { path: files.locate(&self.path)? }, None, no_input, receive).await
    }
}

#[async_trait]
impl Execute for MakeFolder {
    async fn execute(self, Call { sandbox, options, .. }: Call<'_>) -> Result<Self::Output> {
        let files = Files { sandbox, options };
        let call = FileCall::MakeFolder { path: files.locate(&self.path)? };
        Ok(files.change(call, &[]).await?.map(|_| Empty {}))
    }
}

#[async_trait]
impl Execute for Rename {
    async fn execute(self, Call { sandbox, options, .. }: Call<'_>) -> Result<Self::Output> {
        let files = Files { sandbox, options };
        let call =
            FileCall::Rename { from: files.locate_name(&self.path)?, to: files.locate_name(&self.to)? };
        Ok(files.change(call, &[]).await?.map(|_| Empty {}))
    }
}

#[async_trait]
impl Execute for RemoveFile {
    async fn execute(self, Call { sandbox, options, .. }: Call<'_>) -> Result<Self::Output> {
        let files = Files { sandbox, options };
        let call = FileCall::Remove { path: files.locate_name(&self.path)?, recursive: self.recursive };
        Ok(files.change(call, &[]).await?.map(|_| Empty {}))
    }
}
