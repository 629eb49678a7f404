use std::collections::HashSet;
use std::sync::atomic::Ordering;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::error::{Code, Error, Result};
use crate::serve::fleet::Order;
use crate::serve::gate::Asked;
use crate::serve::reply::{self, Refusal, Reply};
use crate::spec::{Kind, OPTIONS, has_labels};
use crate::{Repair, State, Status};

#[derive(Deserialize, JsonSchema)]
pub struct Filter {
    /// Only those with this label: KEY or KEY=VALUE.
    #[serde(default)]
    label: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Up {
    #[serde(flatten)]
    status: Status,
    repairs: Vec<Repair>,
}

#[derive(Serialize, JsonSchema)]
pub struct Removed {
    name: String,
    removed: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Leases {
    sandboxes: Vec<String>,
}

pub fn options_schema(_: &mut SchemaGenerator) -> Schema {
    let options = OPTIONS.iter().map(|option| {
        let mut schema = match (option.name, option.kind) {
            ("env" | "label", _) => json!({"type": "object", "additionalProperties": {"type": "string"}}),
            (_, Kind::Switch) => json!({"type": "boolean"}),
            (_, Kind::One("N" | "SIZE" | "DURATION")) => json!({"type": ["string", "number"]}),
            (_, Kind::One(_)) => json!({"type": "string"}),
            (_, Kind::Many(_)) => json!({"type": "array", "items": {"type": "string"}}),
        };
        schema["description"] = option.help.into();
        (option.name.replace('-', "_"), schema)
    });
    let mut properties: Map<String, Value> = options.collect();
    let recreate =
        json!({"type": "boolean", "description": "Make it anew with these options, on the same workspace"});
    properties.insert("recreate".into(), recreate);
    let meaning = "Remove it once this many seconds pass with no POST to /v1/leases that names it";
    properties.insert("lease".into(), json!({"type": "number", "minimum": 1, "description": meaning}));
    json_schema!({"type": "object", "properties": properties, "additionalProperties": false})
}

pub async fn list(asked: Asked) -> Reply {
    let (filter, fleet) = (asked.query::<Filter>()?, &asked.service.fleet);
    let wanted: Vec<&str> = filter.label.iter().map(String::as_str).collect();
    let claims = fleet.store.living(Some(&asked.caller.tenant.name))?;
    let held =
        claims.into_iter().filter_map(|claim| fleet.hold(claim).transpose()).collect::<Result<Vec<_>>>()?;
    let mut statuses = Vec::new();
    for looked in futures_util::future::join_all(held.iter().map(|held| held.status())).await {
        match looked {
            Err(error) if error.code() == Code::SandboxNotFound => {}
            looked => statuses.extend(Some(looked?).filter(|status| has_labels(&status.labels, &wanted))),
        }
    }
    Ok(reply::json(&statuses))
}

pub async fn up(mut asked: Asked) -> Reply {
    let Value::Object(mut options) = asked.json().await? else {
        return Err(Error::invalid(
            "the body is not a JSON object",
            r#"Write {"image": "debian:bookworm"}, or {}."#,
        )
        .into());
    };
    let recreate = match options.remove("recreate").unwrap_or_default() {
        Value::Null => false,
        Value::Bool(recreate) => recreate,
        _ => return Err(Error::invalid("recreate must be true or false", "Write it without quotes.").into()),
    };
    let lease_ms = match options.remove("lease").unwrap_or_default() {
        Value::Null => None,
        seconds => {
            let invalid = || Error::invalid("lease must be a number of seconds", "Give 1 or more.");
            Some((seconds.as_f64().filter(|seconds| *seconds >= 1.0).ok_or_else(invalid)? * 1e3) as u64)
        }
    };
    let service = asked.service.clone();
    let order = Order {
        is_blank: options.values().all(Value::is_null),
        spec: service.policy.admit(options).map_err(reply::for_tenant),
        recreate,
    };
    if let Err(error) = order.spec.as_ref().map_err(Error::clone).and_then(|spec| spec.0.check())
        && error.code() == Code::LimitExceeded
    {
        return Err(Refusal { status: StatusCode::PAYLOAD_TOO_LARGE, error });
    }
    let making = service.detached(async move {
        let (fleet, mut repairs) = (&asked.service.fleet, Vec::new());
        let (held, is_new) =
            fleet.up(&asked.caller.tenant, asked.parameter("name"), order, &mut repairs).await?;
        if lease_ms.is_some() {
            fleet.set_lease(&held, lease_ms).await?;
        }
        let status = held.status().await?;
        if status.state == State::Removing {
            return Err(fleet.not_found(&held.claim.tenant, &held.claim.name));
        }
        Ok((Up { status, repairs }, is_new))
    });
    match making.await {
        Ok((up, is_new)) => {
            Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, reply::json(&up)).into_response())
        }
        Err(error) if error.code() == Code::LimitExceeded => {
            Err(Refusal { status: StatusCode::TOO_MANY_REQUESTS, error })
        }
        Err(error) => Err(error.into()),
    }
}

pub async fn status(asked: Asked) -> Reply {
    Ok(reply::json(&asked.sandbox()?.status().await?))
}

pub async fn keep(asked: Asked) -> Reply {
    let held = asked.sandbox()?;
    asked.service.fleet.set_lease(&held, None).await?;
    Ok(reply::json(&held.status().await?))
}

pub async fn renew(mut asked: Asked) -> Reply {
    let invalid = |error| {
        Error::invalid("the body does not name sandboxes", r#"Write {"sandboxes": ["NAME"]}."#)
            .with_cause(error)
    };
    let wanted: Leases = serde_json::from_value(asked.json().await?).map_err(invalid)?;
    let (wanted, fleet) = (HashSet::<String>::from_iter(wanted.sandboxes), &asked.service.fleet);
    let mut sandboxes = Vec::new();
    for claim in fleet.store.living(Some(&asked.caller.tenant.name))? {
        if wanted.contains(&claim.name)
            && let Some(held) = fleet.hold(claim)?
        {
            held.unrenewed.store(0, Ordering::Relaxed);
            sandboxes.push(held.claim.name.clone());
        }
    }
    Ok(reply::json(&Leases { sandboxes }))
}

pub async fn stop(asked: Asked) -> Reply {
    let held = asked.sandbox()?;
    let stopping = async move {
        let status =
            held.session.sandbox.stop_reporting().await.map_err(|error| held.claim.rename_in(error))?;
        Ok(Status { name: held.claim.name.clone(), ..status })
    };
    Ok(reply::json(&asked.service.detached(stopping).await?))
}

pub async fn remove(asked: Asked) -> Reply {
    let (held, service) = (asked.sandbox()?, asked.service.clone());
    let removed = Removed { name: held.claim.name.clone(), removed: true };
    asked.service.detached(async move { service.fleet.remove(&held).await }).await?;
    Ok(reply::json(&removed))
}
