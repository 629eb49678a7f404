use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};

use async_trait::async_trait;
use cofferdam_api::spec::Source;
use cofferdam_api::{Code, Error, Result};
use cofferdam_protocol::local_names::{LOG, SOCKET};
use rustix::process::Signal;

use super::plan::{self, ROOT, WORKSPACE};
use super::{cgroup, process};
use crate::backend::{
    Backend, BackendContext, Description, ObservedState, SHARES_NETWORK, Stream, exposure, short_path,
};
use crate::record::Layout;
use crate::support::folders::remove_tree;

pub struct Local(pub BackendContext);

impl Local {
    async fn end(&self, signal: Signal) {
        process::end(&self.0.folder, signal).await;
        cgroup::remove(&self.0.record);
    }

    fn has_workspace(&self) -> bool {
        match self.0.record.spec.mount_over(&self.0.record.layout.workspace).map(|mount| &mount.source) {
            Some(Source::Path(path)) => fs::metadata(path).is_ok(),
            _ => self.0.folder.join(WORKSPACE).is_dir(),
        }
    }
}

#[async_trait]
impl Backend for Local {
    async fn plan(&self) -> Result<Layout> {
        plan::layout(&self.0)
    }

    fn describe(&self) -> Description {
        let layout = &self.0.record.layout;
        let mut caveats = exposure::caveats(&self.0, layout);
        caveats.extend((layout.network == "host").then(|| SHARES_NETWORK.into()));
        caveats.extend(process::inherited(&self.0.folder, self.0.record.spec.process_limit()));
        Description { caveats, ..Description::of("local") }
    }

    async fn observe(&self) -> Result<ObservedState> {
        Ok(match process::how_it_stopped(&self.0.folder) {
            None => ObservedState::Running,
            Some(_) if !self.has_workspace() => ObservedState::WorkspaceGone,
            Some(_) if !self.0.folder.join(ROOT).is_dir() => ObservedState::Gone,
            Some(stop) => ObservedState::Stopped(stop),
        })
    }

    async fn disk_usage(&self) -> Result<Vec<(String, u64)>> {
        Ok(vec![(self.0.record.id.clone(), process::disk_usage(&self.0.folder).await?)])
    }

    async fn dial(&self) -> Result<Stream> {
        let connect = async {
            let folder = File::open(&self.0.folder)?;
            tokio::net::UnixStream::connect(short_path(&folder, SOCKET)).await
        };
        let failed =
            |error| Error::new(Code::GuestUnavailable, "the guest does not listen").with_cause(error);
        connect.await.map(Stream::direct).map_err(failed)
    }

    async fn log_tail(&self) -> String {
        let mut words = Vec::new();
        if let Ok(mut log) = File::open(self.0.folder.join(LOG)) {
            let _ = log.seek(SeekFrom::End(-2_048));
            let _ = log.take(2_048).read_to_end(&mut words);
        }
        String::from_utf8_lossy(&words).into()
    }

    async fn create(&self, new_workspace: bool) -> Result<()> {
        self.0.record.spec.volume.iter().try_for_each(|mount| mount.check_on_this_machine())?;
        self.discard().await?;
        plan::make_folders(&self.0, new_workspace)
            .map_err(|error| Error::state("make the sandbox's folders", error))
    }

    async fn start(&self) -> Result<()> {
        let mut attempts = 1;
        loop {
            match process::launch(&self.0.record, plan::build(&self.0)?).await {
                // A file of the host was replaced between being opened and being mounted, as `ldconfig` does.
                Err(error) if error.code() == Code::NotFound && attempts < 20 => attempts += 1,
                result => return result,
            }
        }
    }

    async fn divert(&self) -> Result<()> {
        process::divert(&self.0.folder).await;
        Ok(())
    }

    /// The program is in memory, where no command can delete it.
    async fn reinstall_guest(&self) -> Result<bool> {
        Ok(false)
    }

    async fn restart_guest(&self) -> Result<()> {
        self.end(Signal::USR2).await;
        self.start().await
    }

    async fn end_setup_network(&self) -> Result<()> {
        self.restart_guest().await
    }

    async fn stop(&self) -> Result<()> {
        self.end(Signal::TERM).await;
        Ok(())
    }

    fn can_save_root(&self) -> bool {
        true
    }

    fn root_folders(&self) -> Vec<String> {
        plan::own_folders()
    }

    async fn discard(&self) -> Result<()> {
        self.end(Signal::USR2).await;
        remove_tree(self.0.folder.join(ROOT)).await
    }

    /// Its files go with the sandbox's folder.
    async fn destroy(&self) -> Result<()> {
        self.end(Signal::USR2).await;
        Ok(())
    }
}
