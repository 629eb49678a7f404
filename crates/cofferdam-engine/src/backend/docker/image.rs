//! Finding and pulling images.

use std::collections::HashMap;

use bollard::errors::Error as EngineError;
use bollard::models::{ImageConfig, ImageInspect};
use bollard::query_parameters::{CreateImageOptions, ListImagesOptions, RemoveImageOptions};
use cofferdam_api::spec::{Healthcheck, ImageReference, Member, Options, Pull};
use cofferdam_api::text::nearest;
use cofferdam_api::{Code, Error, Result};

use futures_util::StreamExt;
use serde::{Deserialize, Serialize};

use super::engine::{status_of, words};
use super::{Engine, logins};
use crate::backend::BackendContext;
use crate::record::ServiceLayout;

/// The very image that a sandbox was made from, whatever its tag means later.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Pinned {
    pub id: String,
    /// How to pull it again.
    digest: Option<String>,
    /// Podman joins each of an image's names to each of its digests, and a registry may know only one of these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    other_digests: Vec<String>,
    pub volumes: Vec<String>,
}

impl Pinned {
    pub fn new(id: String, digests: Vec<String>, volumes: Vec<String>, spec: &Options) -> Self {
        // It may have other names too, under which it cannot be pulled.
        let (own, foreign): (Vec<_>, Vec<_>) =
            digests.into_iter().partition(|one| spec.is_digest_of_image(one));
        let mut own = own.into_iter();
        Self { id, digest: own.next().or(foreign.into_iter().next()), other_digests: own.collect(), volumes }
    }

    /// Pulls it again if it was deleted.
    pub async fn restore(&self, engine: &Engine, context: &BackendContext) -> Result<()> {
        if inspect(engine, &self.id).await?.is_some() {
            return Ok(());
        }
        let spec = &context.record.spec;
        let mut failure =
            Error::new(Code::ImageUnavailable, format!("the sandbox's image {} was deleted", self.id))
                .with_hint("`cofferdam up --recreate` pulls or builds it anew, and keeps the workspace.");
        for digest in self
            .digest
            .iter()
            .chain(&self.other_digests)
            .filter(|_| spec.pull != Pull::Never && spec.built.is_none())
        {
            match pull(engine, context, digest).await {
                Err(error) if error.code() == Code::ImageUnavailable => failure = error,
                result => return result,
            }
        }
        Err(failure)
    }
}

pub async fn inspect(engine: &Engine, image: &str) -> Result<Option<ImageInspect>> {
    engine.find("inspect the image", async |docker| docker.inspect_image(image).await).await
}

/// In containerd's store one name can have several platforms, and the engine tells of its own unless it is asked.
async fn inspect_for(engine: &Engine, image: &str, spec: &Options) -> Result<Option<ImageInspect>> {
    let (wanted, Some(found)) = (spec.architecture(), inspect(engine, image).await?) else { return Ok(None) };
    // It is empty if no platform's content is there.
    let architecture = found.architecture.clone().filter(|name| !name.is_empty());
    if architecture.is_some() && (wanted.is_none() || wanted == architecture) {
        return Ok(Some(found));
    }
    let Some((wanted, minor)) = wanted.zip(engine.api_minor().filter(|minor| *minor >= 49)) else {
        return Ok(None);
    };
    // `--platform` takes nothing that would need escaping.
    let platform = format!("%7B%22os%22:%22linux%22,%22architecture%22:%22{wanted}%22%7D");
    let path =
        format!("/v1.{minor}/images/{}/json?platform={platform}", found.id.as_deref().unwrap_or(image));
    match engine.get::<ImageInspect>(&path).await {
        // Its own id is a manifest's, of which no container can be made.
        Ok(own) if own.architecture == Some(wanted) => {
            Ok(Some(ImageInspect { architecture: own.architecture, config: own.config, ..found }))
        }
        Err(error) if status_of(&error).is_none() => Err(engine.explain("inspect the image", error)),
        _ => Ok(None),
    }
}

pub async fn obtain(engine: &Engine, context: &BackendContext, image: &str) -> Result<ImageInspect> {
    let spec = &context.record.spec;
    let pull_policy = if spec.built.is_some() { Pull::Missing } else { spec.pull };
    match (inspect_for(engine, image, spec).await?, pull_policy) {
        (None, _) if spec.built.is_some() => {
            return Err(Error::new(
                Code::ImageUnavailable,
                format!("the built image {image} is not on this engine"),
            )
            .with_hint("Give --build or --image."));
        }
        (Some(found), Pull::Missing | Pull::Never) => return Ok(found),
        (None, Pull::Never) => {
            return Err(unavailable(engine, image, "it is not here, and --pull is never").await);
        }
        _ => pull(engine, context, image).await?,
    }
    match inspect_for(engine, image, spec).await? {
        Some(found) => Ok(found),
        None => Err(unavailable(engine, image, "the pull gave no image for this platform").await),
    }
}

async fn pull(engine: &Engine, context: &BackendContext, image: &str) -> Result<()> {
    // With no tag the engine would pull every tag.
    let ImageReference { tag, digest, .. } = ImageReference::parse(image);
    let options = CreateImageOptions {
        from_image: Some(image.into()),
        tag: tag.or(digest).is_none().then(|| "latest".into()),
        platform: context.record.spec.platform.clone().unwrap_or_default(),
        ..CreateImageOptions::default()
    };
    let (docker, credentials) = (engine.client().await?, logins::for_image(image, &context.notifier).await);
    context.notifier.say(format!("pulling {image}"));
    let mut steps = docker.create_image(Some(options), None, credentials);
    let mut layers = HashMap::new();
    while let Some(step) = steps.next().await {
        let step = match step {
            Ok(step) => step,
            Err(error)
                if status_of(&error).is_some() || matches!(error, EngineError::DockerStreamError { .. }) =>
            {
                return Err(unavailable(engine, image, &words(&error)).await);
            }
            Err(error) => return Err(engine.explain("pull the image", error)),
        };
        let progress = step.progress_detail.and_then(|detail| detail.current.zip(detail.total));
        if let (Some(layer), Some(status), Some(progress)) = (step.id, step.status, progress) {
            layers.insert((status.clone(), layer), progress);
            let in_step =
                layers.iter().filter(|((other, _), _)| *other == status).map(|(_, progress)| progress);
            let (done, total) =
                in_step.fold((0.0, 0.0), |sum, layer| (sum.0 + layer.0 as f64, sum.1 + layer.1 as f64));
            context.notifier.progress(format!(
                "{} {:.1} of {:.1} MB",
                status.to_lowercase(),
                done / 1e6,
                total / 1e6
            ));
        }
    }
    Ok(())
}

/// Takes a name away, and the image with its last. False if a container has it.
pub async fn remove(engine: &Engine, name: &str) -> Result<bool> {
    match engine
        .hedged(async |docker| docker.remove_image(name, None::<RemoveImageOptions>, None).await)
        .await?
    {
        Err(error) if status_of(&error) == Some(409) => Ok(false),
        Err(error) if status_of(&error) != Some(404) => Err(engine.explain("remove an image", error)),
        _ => Ok(true),
    }
}

/// What a Compose service runs, and how it is checked and stopped.
pub fn service_layout(member: &Member, image: ImageConfig) -> (Vec<String>, ServiceLayout) {
    let check = image.healthcheck.unwrap_or_default();
    let given = |number: Option<i64>| number.filter(|number| *number > 0).map(|number| number as u64);
    let [interval_ms, timeout_ms, start_period_ms] =
        [check.interval, check.timeout, check.start_period].map(|ns| given(ns).map(|ns| ns / 1_000_000));
    let own = Healthcheck {
        test: check.test.unwrap_or_default(),
        interval_ms,
        timeout_ms,
        start_period_ms,
        retries: given(check.retries),
    };
    let working_dir = member.working_dir.clone().or(image.working_dir).filter(|dir| !dir.is_empty());
    let layout = ServiceLayout {
        working_dir: working_dir.unwrap_or("/".into()),
        healthcheck: member.healthcheck.or(own),
        stop_signal: member.stop_signal.clone().or(image.stop_signal),
    };
    (member.argv(image.entrypoint.unwrap_or_default(), image.cmd.unwrap_or_default()), layout)
}

async fn unavailable(engine: &Engine, image: &str, cause: &str) -> Error {
    let error =
        Error::new(Code::ImageUnavailable, format!("the image {image} is not available")).with_cause(cause);
    let here = engine.call("list images", async |docker| docker.list_images(None::<ListImagesOptions>).await);
    let here = here.await.unwrap_or_default();
    let tags = here.iter().flat_map(|image| &image.repo_tags).map(|tag| tag.trim_end_matches(":latest"));
    match nearest(image, tags).filter(|near| *near != image && strsim::osa_distance(near, image) <= 3) {
        Some(near) => {
            let hint = format!("Did you mean {near:?}? {}", error.hint());
            error.with_hint(hint)
        }
        None => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_digest_of_the_images_own_name_is_kept_and_another_only_for_want_of_one() {
        let spec = Options { image: Some("localhost:5000/app:v1".into()), ..Options::default() };
        let kept = |digests: &[&str]| {
            let digests = digests.iter().map(ToString::to_string).collect();
            let pinned = Pinned::new(String::new(), digests, Vec::new(), &spec);
            pinned.digest.into_iter().chain(pinned.other_digests).collect::<Vec<_>>()
        };
        let [foreign, first, second] =
            ["localhost/base@sha256:a", "localhost:5000/app@sha256:a", "localhost:5000/app@sha256:b"];
        assert_eq!(kept(&[foreign, first, second]), [first, second]);
        assert_eq!(kept(&[foreign]), [foreign]);
    }
}
