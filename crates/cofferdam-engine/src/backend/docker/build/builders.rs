//! One build on an engine: by BuildKit on Docker, and by Buildah on Podman.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine as _;
use bollard::errors::Error as EngineError;
use bollard::query_parameters::BuildImageOptions;
use cofferdam_api::spec::{Options, Pull};
use cofferdam_api::text::random_id;
use cofferdam_api::{Code, Error, Notifier, Result};
use futures_util::{StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use hyper::Request;
use hyper_util::rt::TokioIo;
use prost::Message;
use serde_json::{Value, json};
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::{ReaderStream, StreamReader};

use super::super::engine::{Engine, status_of, words};
use super::super::logins;
use super::session::{DOCKERFILE, METHODS, Session};
use super::steps::Steps;
use crate::build_context::{BuildContext, DOCKERFILE_IN_A_TAR};

#[derive(Message)]
struct Trace {
    #[prost(message, repeated, tag = "1")]
    steps: Vec<Step>,
    #[prost(message, repeated, tag = "3")]
    output: Vec<Printed>,
}

#[derive(Message)]
struct Step {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "3")]
    name: String,
    #[prost(message, optional, tag = "5")]
    started: Option<()>,
    #[prost(string, tag = "7")]
    error: String,
}

#[derive(Message)]
struct Printed {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(int64, tag = "3")]
    stream: i64,
    #[prost(bytes, tag = "4")]
    text: Vec<u8>,
}

pub struct Build<'a> {
    pub engine: &'a Engine,
    pub spec: &'a Options,
    pub context: Arc<BuildContext>,
    pub notifier: &'a Notifier,
    pub tag: &'a str,
}

impl Build<'_> {
    pub async fn run(&self) -> Result<()> {
        self.engine.client().await?;
        if self.engine.agreed().is_some_and(|agreed| agreed.is_podman) {
            self.by_buildah().await
        } else {
            self.by_buildkit().await
        }
    }

    fn arguments(&self) -> HashMap<String, String> {
        // Or one tenant's cache mounts would be another's.
        let own_caches = self.spec.tenant.clone().map(|tenant| ("BUILDKIT_CACHE_MOUNT_NS".into(), tenant));
        self.spec.build_arg.clone().into_iter().chain(own_caches).collect()
    }

    fn network(&self) -> Option<String> {
        self.spec.build_network.clone().filter(|network| network != "on")
    }

    async fn by_buildkit(&self) -> Result<()> {
        let (id, header) = (random_id(), |name| format!("x-docker-expose-session-{name}"));
        let upgrade = Request::builder().header("connection", "Upgrade").header("upgrade", "h2c");
        // Under a key that it knows, BuildKit would trust sizes and times, and keep its old copy of a changed file.
        let upgrade = upgrade
            .header(header("uuid"), &id)
            .header(header("name"), "cofferdam")
            .header(header("sharedkey"), &id);
        let upgrade =
            METHODS.iter().fold(upgrade, |request, method| request.header(header("grpc-method"), *method));
        let response = self.engine.post("open a build's session", "/session", upgrade).await?;
        let connection = hyper::upgrade::on(response).await.map_err(cut)?;
        let session = Session { context: self.context.clone(), notifier: self.notifier.clone() };
        let serving = async {
            let _ = session.serve(TokioIo::new(connection)).await;
            // The build has the better account of it.
            std::future::pending().await
        };
        tokio::select! {
            built = self.follow_buildkit(&id) => built,
            never = serving => never,
        }
    }

    async fn follow_buildkit(&self, session: &str) -> Result<()> {
        let fixed = [
            ("version", "2"),
            ("remote", "client-session"),
            ("dockerfile", DOCKERFILE),
            ("session", session),
            ("t", self.tag),
        ];
        let chosen = [
            ("buildargs", Some(json!(self.arguments()).to_string())),
            ("target", self.spec.target.clone()),
            ("platform", self.spec.platform.clone()),
            ("networkmode", self.network()),
            ("pull", (self.spec.pull == Pull::Always).then(|| "1".into())),
        ];
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(fixed)
            .extend_pairs(chosen.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))))
            .finish();
        let mut steps = Steps::new(self.notifier, self.spec);
        let response =
            match self.engine.post("build the image", &format!("/build?{query}"), Request::builder()).await {
                Err(error) if error.code() == Code::GuestUnavailable => {
                    return Err(steps.failure(error.cause().unwrap_or_default()));
                }
                response => response?,
            };
        let body = StreamReader::new(response.into_body().into_data_stream().map_err(std::io::Error::other));
        let mut lines = FramedRead::new(body, LinesCodec::new_with_max_length(16 << 20));
        while let Some(line) = lines.try_next().await.map_err(cut)? {
            let said: Value = serde_json::from_str(&line).unwrap_or_default();
            if let Some(reason) = said["errorDetail"]["message"].as_str() {
                return Err(steps.failure(reason));
            }
            let trace = base64::prelude::BASE64_STANDARD.decode(said["aux"].as_str().unwrap_or_default());
            let trace = Trace::decode(&trace.unwrap_or_default()[..]).unwrap_or_default();
            for step in trace.steps.iter().filter(|step| step.started.is_some()) {
                steps.begin(&step.key, &step.name);
                // Those that ran beside the one that failed are cancelled.
                if !step.error.is_empty() && !step.error.ends_with("context canceled") {
                    steps.failed = Some(step.key.clone());
                }
            }
            trace
                .output
                .iter()
                .for_each(|printed| steps.print(&printed.key, printed.stream == 2, &printed.text));
        }
        Ok(())
    }

    async fn by_buildah(&self) -> Result<()> {
        let options = BuildImageOptions {
            dockerfile: DOCKERFILE_IN_A_TAR.into(),
            t: Some(self.tag.into()),
            buildargs: Some(self.arguments()),
            target: self.spec.target.clone().unwrap_or_default(),
            platform: self.spec.platform.clone().unwrap_or_default(),
            networkmode: self.network(),
            pull: (self.spec.pull == Pull::Always).then(|| "true".into()),
            rm: true,
            forcerm: true,
            ..BuildImageOptions::default()
        };
        let unseen = (".containerignore", format!("{DOCKERFILE_IN_A_TAR}\n.containerignore\n"));
        let (tar, packing) = self.context.clone().tar(vec![unseen]);
        let (docker, logins) = (self.engine.client().await?, logins::all(self.notifier).await);
        let following = async {
            let body = bollard::body_try_stream(ReaderStream::with_capacity(tar, 256 << 10));
            let (mut said, mut steps) =
                (docker.build_image(options, Some(logins), Some(body)), Steps::new(self.notifier, self.spec));
            while let Some(next) = said.next().await {
                match next.map(|next| next.stream.unwrap_or_default()) {
                    Ok(text) if text.split("] ").take(2).any(|part| part.starts_with("STEP ")) => {
                        steps.begin(&text, &text);
                        steps.failed = Some(text);
                    }
                    Ok(text) => {
                        steps.print(&steps.failed.clone().unwrap_or_default(), false, text.as_bytes())
                    }
                    Err(error)
                        if status_of(&error).is_some()
                            || matches!(error, EngineError::DockerStreamError { .. }) =>
                    {
                        return Err(steps.failure(&words(&error)));
                    }
                    Err(error) => return Err(self.engine.explain("build the image", error)),
                }
            }
            Ok(())
        };
        let (packed, built) = tokio::join!(packing, following);
        packed.and(built)
    }
}

fn cut(error: impl std::fmt::Display) -> Error {
    Error::new(Code::BackendUnreachable, "the connection to the engine broke during the build")
        .with_cause(error)
}
