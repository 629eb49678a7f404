//! What a pod's status says.

use cofferdam_api::{Code, Error};
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus};
use kube::ResourceExt;

use super::objects::{CONTAINER, FENCE, INSTALLED, UNPLUGGER};
use super::pod::Pod;
use crate::backend::{ObservedState, Stop};

pub const IMAGE_NEEDS: &str =
    "In a pod the image needs `sh` and the basic commands, as BusyBox or coreutils has them.";

/// In the words for a pull that failed, and that the kubelet's next try may finish.
const PASSING: &[&str] = &[
    "QPS exceeded",
    "toomanyrequests",
    "Too Many Requests",
    "Bad Gateway",
    "Service Unavailable",
    "Gateway Timeout",
    "i/o timeout",
    "TLS handshake timeout",
    "connection reset",
    "unexpected EOF",
    "context canceled",
    "deadline exceeded",
];

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status
        .iter()
        .flat_map(|status| status.container_statuses.iter().chain(&status.init_container_statuses))
        .flatten()
        .filter(|status| status.name != UNPLUGGER && status.name != FENCE)
}

pub fn main_container(pod: &Pod) -> Option<&ContainerStatus> {
    containers(pod).find(|status| status.name == CONTAINER)
}

/// Whether it has a container for that, which has yet to end.
pub fn is_being_unplugged(pod: &Pod) -> bool {
    let mut statuses = pod.status.iter().flat_map(|status| &status.container_statuses).flatten();
    statuses.any(|status| {
        status.name == UNPLUGGER && status.state.as_ref().is_none_or(|state| state.terminated.is_none())
    })
}

/// How the sandbox's container ended, or else the one before it, if that failed.
pub fn ending(pod: &Pod) -> Option<&ContainerStateTerminated> {
    let main = main_container(pod).and_then(|status| status.state.as_ref()?.terminated.as_ref());
    let mut all = containers(pod).filter_map(|status| status.state.as_ref()?.terminated.as_ref());
    main.or_else(|| all.find(|ending| ending.exit_code != 0))
}

pub fn asks_for_root(pod: &Pod) -> bool {
    pod.container(CONTAINER).is_some_and(|own| own["securityContext"]["runAsUser"] == 0)
}

pub fn runs(pod: &Pod) -> bool {
    main_container(pod).and_then(|status| status.state.as_ref()).is_some_and(|state| state.running.is_some())
}

pub fn classify(pod: &Pod) -> ObservedState {
    let (status, ending) = (pod.status.clone().unwrap_or_default(), ending(pod));
    let has_ended = ending.is_some() || matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"));
    match (pod.metadata.deletion_timestamp.is_some(), has_ended) {
        (true, true) => ObservedState::Gone,
        (true, false) => ObservedState::Changing,
        (false, true) => ObservedState::Stopped(Stop {
            exit_code: ending.map(|ending| ending.exit_code),
            out_of_memory: ending.is_some_and(|ending| {
                ending.reason.as_deref() == Some("OOMKilled") && ending.exit_code == 137
            }),
            reason: status.reason.map(|reason| {
                format!("the cluster ended the pod ({reason}: {})", status.message.unwrap_or_default().trim())
            }),
            restarted: false,
        }),
        (false, false) if pod.annotations().contains_key(INSTALLED) => ObservedState::Running,
        (false, false) => ObservedState::Starting,
    }
}

/// Why a pod does not start, and whether that may yet change by itself.
pub fn obstacle(pod: &Pod) -> Option<(Error, bool)> {
    let said = |reason: &Option<String>, message: &Option<String>| {
        [reason, message].into_iter().flatten().map(String::as_str).collect::<Vec<_>>().join(": ")
    };
    // 126 and 127 are the shell's for a missing command, and 128 the runtime's for a missing shell.
    if let Some(ending) = ending(pod).filter(|ending| (126..=128).contains(&ending.exit_code)) {
        let error =
            Error::new(Code::Unsupported, "the image cannot wait for the guest").with_hint(IMAGE_NEEDS);
        return Some((error.with_cause(said(&ending.reason, &ending.message)), false));
    }
    for (image, waiting) in
        containers(pod).filter_map(|status| Some((&status.image, status.state.as_ref()?.waiting.as_ref()?)))
    {
        let cause = said(&waiting.reason, &waiting.message);
        match waiting.reason.as_deref().unwrap_or_default() {
            "ErrImagePull" | "ImagePullBackOff" if PASSING.iter().any(|words| cause.contains(words)) => {}
            // Before 1.32 it names no cause. The next try does.
            "ImagePullBackOff" if !cause.contains("ErrImagePull") => {}
            "ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName" => {
                let error = Error::new(Code::ImageUnavailable, format!("the image {image} is not available"));
                let hint = "Check the image's name and tag, and --pull-secret for a private registry.";
                return Some((error.with_hint(hint).with_cause(cause), false));
            }
            "CreateContainerConfigError" | "CreateContainerError" => {
                return Some((
                    Error::new(Code::GuestUnavailable, "the node cannot make the container")
                        .with_cause(cause),
                    true,
                ));
            }
            _ => {}
        }
    }
    let conditions = pod.status.as_ref()?.conditions.as_ref()?;
    let refusal = conditions
        .iter()
        .find(|condition| condition.type_ == "PodScheduled" && condition.status == "False")?;
    let error = Error::new(Code::Unschedulable, "the cluster finds no place for the pod");
    Some((error.with_cause(said(&refusal.reason, &refusal.message)), true))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pull_is_given_up_only_if_another_try_cannot_help() {
        for (reason, message, is_fatal) in [
            ("ErrImagePull", "pull QPS exceeded", false),
            ("ErrImagePull", "unexpected status: 429 Too Many Requests", false),
            ("ImagePullBackOff", "Back-off pulling image \"a\"", false),
            ("ImagePullBackOff", "Back-off pulling image \"a\": ErrImagePull: pull QPS exceeded", false),
            ("ImagePullBackOff", "Back-off pulling image \"a\": ErrImagePull: a: not found", true),
            ("ErrImagePull", "failed to resolve reference \"a\": a: not found", true),
            ("InvalidImageName", "", true),
        ] {
            let status =
                json!({"name": CONTAINER, "state": {"waiting": {"reason": reason, "message": message}}});
            let pod = serde_json::from_value(json!({"status": {"containerStatuses": [status]}})).unwrap();
            assert_eq!(obstacle(&pod).map(|(_, may_pass)| may_pass), is_fatal.then_some(false), "{message}");
        }
    }

    #[test]
    fn a_sidecar_that_comes_first_is_not_taken_for_the_sandbox() {
        let pod = serde_json::from_value(json!({
            "spec": {"containers": [{"name": "istio-proxy"}, {"name": CONTAINER, "securityContext": {"runAsUser": 0}}]},
            "status": {"containerStatuses": [{"name": "istio-proxy", "state": {"running": {}}}, {"name": CONTAINER}]},
        }))
        .unwrap();
        assert!(asks_for_root(&pod) && !runs(&pod));
    }
}
