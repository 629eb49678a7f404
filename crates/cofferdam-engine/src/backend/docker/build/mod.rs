//! Images that Cofferdam builds. Each has two tags: the digest of what it was built from, by which it is found again,
//! and its own id, by which sandboxes hold it whatever is built later.

mod builders;
mod session;
mod steps;

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bollard::errors::Error as EngineError;
use bollard::query_parameters::{ListImagesOptions, PushImageOptions, TagImageOptions};
use cofferdam_api::spec::{ImageReference, Options, Pull};
use cofferdam_api::text::digest;
use cofferdam_api::{Code, Error, Hint, Result};
use futures_util::TryStreamExt;
use serde_json::json;

use self::builders::Build;
use super::endpoint::Endpoint;
use super::engine::{Engine, status_of, words};
use super::{Container, image, logins};
use crate::backend::BackendContext;
use crate::build_context::BuildContext;
use crate::support::folders::make_private;
use crate::support::lock::Lock;
use crate::support::patience::Patience;

/// How often a build starts over because the engine went away under it. Its cache keeps what was done.
const ATTEMPTS: u32 = 3;

fn repository(home_label: &str) -> String {
    format!("localhost/cofferdam-build-{home_label}")
}

fn folder(state_folder: &Path) -> PathBuf {
    state_folder.join("builds")
}

fn guard(state_folder: &Path) -> Result<File> {
    let open = || File::options().create(true).append(true).open(folder(state_folder).join("guard"));
    make_private(&folder(state_folder))
        .and_then(|()| open())
        .map_err(|error| Error::state("lock the builds", error))
}

/// While this is held, `gc` removes no image. It is for the time between a build and its sandbox's record.
pub async fn hold_builds(state_folder: &Path) -> Result<File> {
    let guard = guard(state_folder)?;
    while let Err(fs::TryLockError::WouldBlock) = guard.try_lock_shared() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(guard)
}

pub struct Builder(Container);

impl Builder {
    pub fn open(mut context: BackendContext) -> Result<Self> {
        if context.record.spec.kubernetes {
            (context.record.placement, context.record.root_from) = Default::default();
        }
        Container::open(context).map(Self)
    }

    /// Gives the options with their image, which a cluster can pull if it is to.
    pub async fn provide(&self, patience: Duration) -> Result<Options> {
        let (BackendContext { record, notifier, .. }, engine) = (&self.0.context, &self.0.engine);
        let (mut spec, limit) = (record.spec.clone(), record.spec.build_timeout());
        let providing = async {
            for attempt in (1..).take_while(|_| record.spec.build.is_some()) {
                Patience::new(patience).retry("answer", notifier, || engine.greet()).await?;
                match self.build().await {
                    Err(error) if error.retryable() && attempt < ATTEMPTS => {}
                    built => {
                        (spec.image, spec.built) =
                            built.map(|(image, digest)| (Some(image), Some(digest)))?;
                        break;
                    }
                }
            }
            let image = spec.image.as_deref().unwrap_or_default();
            // A fork's image has been pushed before, perhaps by another machine.
            if spec.kubernetes
                && (spec.build.is_some() || matches!(image::inspect(engine, image).await, Ok(Some(_))))
            {
                self.push(&spec).await?;
            }
            Ok(())
        };
        let late = || {
            Error::new(Code::BuildFailed, format!("the build took longer than {limit:.1?}"))
                .with_hint(Hint::RaiseStartTimeout)
        };
        tokio::time::timeout(limit, providing).await.map_err(|_| late())?.map(|()| spec)
    }

    /// Gives the image's name, and the digest of its files.
    async fn build(&self) -> Result<(String, String)> {
        let (BackendContext { record, notifier, state_folder, .. }, engine) =
            (&self.0.context, &self.0.engine);
        let (spec, began) = (&record.spec, SystemTime::now());
        let read = || BuildContext::read(spec, Some(state_folder.clone()));
        let (context, files) = read().await?;
        let Options { build_arg, target, platform, build_network, tenant, .. } = spec;
        let wanted = json!([files, build_arg, target, platform, build_network, tenant]).to_string();
        let turn = folder(state_folder).join(format!("{:.32}.lock", digest(wanted.as_bytes())));
        let _turn = Lock::take(&turn).await?;
        // Those who have waited for a build share its end.
        let outcome = turn.with_extension("outcome");
        let is_fresh = outcome.metadata().and_then(|found| found.modified()).is_ok_and(|at| at >= began);
        if is_fresh
            && let Ok(error) = serde_json::from_slice::<Error>(&fs::read(&outcome).unwrap_or_default())
        {
            return Err(error);
        }
        let key = self.key(&wanted, &context).await?;
        if (is_fresh || spec.pull != Pull::Always)
            && let Some(pinned) = self.pin(&self.name(&key)).await?
        {
            return Ok((pinned, files));
        }
        self.note_engine()?;
        let tag = self.name(&format!("new-{key}"));
        let built = Build { engine, spec, context: context.clone(), notifier, tag: &tag }.run().await;
        if !built.as_ref().is_err_and(Error::retryable) {
            let _ = fs::write(&outcome, json!(built.as_ref().err()).to_string());
        }
        built?;
        let ended =
            || Error::new(Code::BackendUnreachable, "the engine ended the build with no image and no reason");
        let pinned = self.pin(&tag).await?.ok_or_else(ended)?;
        // A file that has changed meanwhile may be in the image as it was, or as it is.
        if read().await?.1 == files {
            self.tag(&pinned, &self.name(&self.key(&wanted, &context).await?)).await?;
        }
        image::remove(engine, &tag).await.map(|_| (pinned, files))
    }

    fn name(&self, tag: &str) -> String {
        format!("{}:{tag}", repository(&self.0.context.home_label))
    }

    /// An image that a `FROM` names may have been built or pulled anew.
    async fn key(&self, wanted: &str, context: &BuildContext) -> Result<String> {
        let mut parts = vec![wanted.to_owned()];
        let lines = context
            .dockerfile
            .lines()
            .map(|line| line.split_whitespace().filter(|word| !word.starts_with("--")));
        let bases =
            lines.filter_map(|mut words| words.next()?.eq_ignore_ascii_case("from").then(|| words.next())?);
        for base in
            bases.filter(|base| cofferdam_api::spec::image_name(base).is_ok()).take(100).collect::<Vec<_>>()
        {
            // The word may be a stage's name, or a heredoc's text, and no image's.
            parts
                .extend(image::inspect(&self.0.engine, base).await.ok().flatten().and_then(|found| found.id));
        }
        Ok(format!("of-{:.32}", digest(parts.join(" ").as_bytes())))
    }

    /// The image's lasting name, if there is such an image.
    async fn pin(&self, image: &str) -> Result<Option<String>> {
        let Some(found) = image::inspect(&self.0.engine, image).await? else { return Ok(None) };
        let pinned =
            self.name(&format!("{:.16}", found.id.unwrap_or_default().trim_start_matches("sha256:")));
        if !found.repo_tags.unwrap_or_default().contains(&pinned) {
            self.tag(image, &pinned).await?;
        }
        Ok(Some(pinned))
    }

    async fn tag(&self, image: &str, name: &str) -> Result<()> {
        let name = ImageReference::parse(name);
        let options = TagImageOptions { repo: Some(name.repository.into()), tag: name.tag.map(String::from) };
        self.0
            .engine
            .repeatable("name the image", async |docker| docker.tag_image(image, Some(options)).await)
            .await
    }

    /// For `gc`, since no sandbox may ever be made on this engine.
    fn note_engine(&self) -> Result<()> {
        let endpoint = json!(self.0.engine.endpoint).to_string();
        let path =
            folder(&self.0.context.state_folder).join(format!("{:.16}.engine", digest(endpoint.as_bytes())));
        fs::write(path, endpoint).map_err(|error| Error::state("note the engine", error))
    }

    async fn push(&self, spec: &Options) -> Result<()> {
        let (BackendContext { notifier, state_folder, .. }, engine) = (&self.0.context, &self.0.engine);
        let (own, name) = (spec.image.clone().unwrap_or_default(), spec.image_to_pull().unwrap_or_default());
        let (began, turn) =
            (SystemTime::now(), folder(state_folder).join(format!("{:.32}.lock", digest(name.as_bytes()))));
        let (_turn, outcome) = (Lock::take(&turn).await?, turn.with_extension("outcome"));
        if outcome.metadata().and_then(|found| found.modified()).is_ok_and(|at| at >= began) {
            return Ok(());
        }
        self.tag(&own, &name).await?;
        notifier.say(format!("pushing {name}"));
        let (reference, docker) = (ImageReference::parse(&name), engine.client().await?);
        let options =
            PushImageOptions { tag: reference.tag.map(String::from), ..PushImageOptions::default() };
        let login = logins::for_image(&name, notifier).await;
        let pushed = docker
            .push_image(reference.repository, Some(options), login)
            .try_for_each(async |_| Ok(()))
            .await;
        image::remove(engine, &name).await?;
        match pushed {
            Ok(()) => fs::write(outcome, "").map_err(|error| Error::state("note the push", error)),
            Err(error)
                if status_of(&error).is_some() || matches!(error, EngineError::DockerStreamError { .. }) =>
            {
                Err(Error::new(Code::ImageUnavailable, format!("{name} could not be pushed"))
                    .with_hint("Check --registry, and `docker login` for it.")
                    .with_cause(words(&error)))
            }
            Err(error) => Err(engine.explain("push the image", error)),
        }
    }

    /// What the image says of its command, if the engine has it or, with `pulls`, can get it.
    #[cfg(feature = "kubernetes")]
    pub async fn image_config(&self, pulls: bool) -> Result<Option<bollard::models::ImageConfig>> {
        let (context, engine) = (&self.0.context, &self.0.engine);
        let name = context.record.spec.image.as_deref().unwrap_or_default();
        let found = if pulls {
            Some(image::obtain(engine, context, name).await?)
        } else {
            image::inspect(engine, name).await?
        };
        Ok(found.map(|found| found.config.unwrap_or_default()))
    }
}

/// For `gc`: removes the built images whose names `in_use` does not give. Gives what it removed, or why not.
pub async fn clear_builds(
    state_folder: &Path,
    home_label: &str,
    patience: Duration,
    in_use: impl Future<Output = Result<HashSet<String>>>,
) -> Result<Vec<Result<String>>> {
    let Ok(files) = folder(state_folder).read_dir() else { return Ok(Vec::new()) };
    let guard = guard(state_folder)?;
    if guard.try_lock().is_err() {
        return Err(Error::new(
            Code::Unresponsive,
            "built images are left, since a sandbox is being made from one",
        ));
    }
    let (in_use, mut cleared) = (in_use.await?, Vec::new());
    for path in files.flatten().map(|file| file.path()) {
        match path.extension().and_then(|kind| kind.to_str()) {
            Some("engine")
                if let Ok(endpoint) =
                    serde_json::from_slice::<Endpoint>(&fs::read(&path).unwrap_or_default()) =>
            {
                let (engine, repository) =
                    (Engine::new(endpoint, None, state_folder), repository(home_label));
                let clearing = clear_engine(&engine, &repository, &in_use, &mut cleared);
                let failure = Patience::new(patience).within("remove built images", clearing).await.err();
                cleared.extend(failure.map(Err));
            }
            Some(_) => drop(fs::remove_file(path)),
            None => {}
        }
    }
    Ok(cleared)
}

async fn clear_engine(
    engine: &Engine,
    repository: &str,
    in_use: &HashSet<String>,
    cleared: &mut Vec<Result<String>>,
) -> Result<()> {
    let list = async |docker: bollard::Docker| docker.list_images(None::<ListImagesOptions>).await;
    for image in engine.repeatable("list images", list).await? {
        let mut ours = Vec::from_iter(
            image.repo_tags.iter().filter(|tag| ImageReference::parse(tag).repository == repository),
        );
        // The lasting name goes last, and stays if a container of the user's has the image.
        ours.sort_by_key(|tag| std::cmp::Reverse(tag.len()));
        ours.dedup();
        if ours.iter().all(|tag| !in_use.contains(*tag)) {
            for tag in &ours {
                if image::remove(engine, tag).await? && Some(tag) == ours.last() {
                    cleared.push(Ok(format!("image {tag}")));
                }
            }
        }
    }
    Ok(())
}
