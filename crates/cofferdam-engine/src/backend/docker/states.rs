//! Podman names some states of a container that Docker's API lacks, and bollard then refuses the whole answer.

use bollard::errors::Error as EngineError;
use serde::de::DeserializeOwned;
use serde_json::Value;

const IN_DOCKERS_WORDS: [(&str, &str); 4] =
    [("stopped", "exited"), ("configured", "created"), ("initialized", "created"), ("unknown", "")];

/// For the answer about one container, or a list of them.
pub fn translate<T: DeserializeOwned>(answer: Result<T, EngineError>) -> Result<T, EngineError> {
    let Err(EngineError::JsonDataError { contents, .. }) = &answer else { return answer };
    let mut said: Value = serde_json::from_str(contents).unwrap_or_default();
    let states = match &mut said {
        Value::Array(list) => {
            Vec::from_iter(list.iter_mut().filter_map(|container| container.get_mut("State")))
        }
        container => Vec::from_iter(container.pointer_mut("/State/Status")),
    };
    for state in states {
        if let Some((_, word)) = IN_DOCKERS_WORDS.iter().find(|(podmans, _)| state == podmans) {
            *state = (*word).into();
        }
    }
    // From bytes, as bollard reads it, or these large types would be compiled twice.
    serde_json::from_slice(said.to_string().as_bytes()).or(answer)
}

#[cfg(test)]
mod tests {
    use bollard::models::{ContainerInspectResponse, ContainerSummary};

    use super::*;

    fn read<T: DeserializeOwned>(contents: &str) -> Result<T, EngineError> {
        translate(Err(EngineError::JsonDataError {
            message: String::new(),
            contents: contents.into(),
            column: 0,
        }))
    }

    #[test]
    fn a_container_that_podman_has_yet_to_clean_up_has_exited() {
        let one: ContainerInspectResponse = read(r#"{"State": {"Status": "stopped"}}"#).unwrap();
        assert_eq!(one.state.unwrap().status.unwrap().to_string(), "exited");
        let all: Vec<ContainerSummary> = read(r#"[{"State": "running"}, {"State": "initialized"}]"#).unwrap();
        assert_eq!(
            Vec::from_iter(all.iter().map(|it| it.state.unwrap().to_string())),
            ["running", "created"]
        );
        assert!(read::<ContainerInspectResponse>(r#"{"State": 1}"#).is_err());
    }
}
