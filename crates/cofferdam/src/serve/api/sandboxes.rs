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
use crate::{Repair, Status};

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
    let service = asked.service.clone();
    let order = Order {
        is_blank: options.values().all(Value::is_null),
        spec: service.policy.admit(options).map_err(reply::for_tenant),
        recreate,
    };
    let making = service.detached(async move {
        let (fleet, mut repairs) = (&asked.service.fleet, Vec::new());
        let (held, is_new) =
            fleet.up(&asked.caller.tenant, asked.parameter("name"), order, &mut repairs).await?;
        Ok((Up { status: held.status().await?, repairs }, is_new))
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

pub async fn stop(asked: Asked) -> Reply {
    let held = asked.sandbox()?;
    let stopping = async move {
        held.session.sandbox.stop().await.map_err(|error| held.claim.rename_in(error))?;
        held.status().await
    };
    Ok(reply::json(&asked.service.detached(stopping).await?))
}

pub async fn remove(asked: Asked) -> Reply {
    let (held, service) = (asked.sandbox()?, asked.service.clone());
    let removed = Removed { name: held.claim.name.clone(), removed: true };
    asked.service.detached(async move { service.fleet.remove(&held).await }).await?;
    Ok(reply::json(&removed))
}
