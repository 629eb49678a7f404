//! How a sandbox is doing, as its backend sees it.

use std::time::Duration;

use cofferdam_api::units::timestamp;
use cofferdam_api::{Allowed, Membership, Result, State, Status};

use crate::backend::ObservedState;
use crate::record::{Life, Record};
use crate::state_folder::StateFolder;
use crate::supervisor::explain;
use crate::support::patience::Patience;

/// A look does not wait for a backend to come back.
const LOOK: Duration = Duration::from_secs(5);

pub async fn look(home: &StateFolder, record: &Record) -> Result<Status> {
    let backend = home.backend(record)?;
    let mut ports = Vec::new();
    let looking = async {
        let found = backend.observe_guest_too().await?;
        if matches!(found, ObservedState::Running | ObservedState::Paused) {
            ports = backend.ports().await?;
        }
        Ok(found)
    };
    let (state, cause) = match Patience::new(home.patience.min(LOOK)).within("answer", looking).await {
        _ if record.life != Life::Live => (State::Removing, None),
        Err(error) => (State::Unreachable, Some(error.to_string())),
        Ok(_) if !record.made => (State::Starting, None),
        Ok(ObservedState::Running)
            if record.boot.is_some() && (record.group.is_none() || record.served_boot == record.boot) =>
        {
            (State::Running, None)
        }
        Ok(ObservedState::Running | ObservedState::Changing | ObservedState::Starting) => {
            (State::Starting, None)
        }
        Ok(ObservedState::Paused) => (State::Paused, None),
        Ok(ObservedState::Stopped(stop)) => (State::Stopped, Some(explain::why_stopped(&stop, record))),
        Ok(ObservedState::Gone) => (State::Gone, None),
        Ok(ObservedState::WorkspaceGone) => (State::WorkspaceLost, None),
    };
    let mut description = backend.describe();
    if record.spec.member.as_ref().is_some_and(|member| member.usual_capabilities.is_empty()) {
        description
            .caveats
            .push("the server's policy gives it a sandbox's few capabilities, and not Docker's".into());
    }
    if record.is_undiverted && record.has_gateway() {
        let caveat = "its connections cannot be diverted here, so it reaches hosts only by name, on ports 80, 443 and those listed";
        description.caveats.push(caveat.into());
    }
    Ok(Status {
        name: record.name.clone(),
        state,
        cause,
        generation: record.generation,
        backend: description.backend.into(),
        location: description.location,
        caveat: Some(description.caveats.join("; ")).filter(|caveat| !caveat.is_empty()),
        container: description.container,
        image: record.spec.image.clone(),
        workspace: record.layout.workspace.clone(),
        user: Some(record.layout.user.clone()).filter(|user| !user.is_empty()),
        network: record.network_name().into(),
        allowed: Allowed::of(&record.spec),
        ports,
        labels: record.spec.label.clone(),
        created: timestamp(record.created_ms),
        expires: record.expires_ms().map(timestamp),
        idle: record.spec.idle.map(|ms| ms as f64 / 1e3),
        group: record.group.as_ref().zip(record.spec.member.as_ref()).map(|(group, member)| Membership {
            name: group.name.clone(),
            service: member.service.clone(),
            working_dir: record.layout.service.clone().unwrap_or_default().working_dir,
            networks: member.networks.iter().map(|network| network.name.clone()).collect(),
            members: group.members(&group.name).collect(),
        }),
    })
}
