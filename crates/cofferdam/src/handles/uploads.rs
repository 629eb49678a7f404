//! Options for a server. The Compose files and Dockerfiles that they name are this machine's, so they go along.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use cofferdam_api::spec::Options;
use cofferdam_api::{CallOptions, FindContext, Perform, Result, Spec, Streams, UploadContext};
use cofferdam_client::Client;
use cofferdam_engine::build_context::{BuildContext, UPLOADED};
use cofferdam_engine::compose;
use cofferdam_engine::lock::locked;
use serde_json::{Map, Value};

pub async fn for_server(client: &Client, spec: &Spec) -> Result<Map<String, Value>> {
    let (options, mut typed) = (spec.options(), spec.for_server());
    typed.retain(|name, _| !name.starts_with("compose"));
    if options.build.is_some() {
        typed.shift_remove("dockerfile");
        typed.insert("build".into(), upload(client, options).await?.into());
    }
    if options.compose.is_empty() {
        return Ok(typed);
    }
    let mut model = compose::resolve(options, &client.notifier).await?;
    let services =
        model.get_mut("services").and_then(Value::as_object_mut).into_iter().flat_map(Map::values_mut);
    for build in Vec::from_iter(services.filter_map(|service| service.get_mut("build")?.as_object_mut())) {
        let path = |key| build.get(key).and_then(Value::as_str).map(std::path::PathBuf::from);
        // Anything but a folder is the server's to refuse.
        let Some(folder) = path("context").filter(|folder| folder.is_absolute()) else { continue };
        let own = Options {
            dockerfile: path("dockerfile").map(|file| folder.join(file)),
            build: Some(folder),
            ..Options::default()
        };
        build.shift_remove("dockerfile");
        build.insert("context".into(), upload(client, &own).await?.into());
    }
    typed.insert("compose".into(), model.into());
    Ok(typed)
}

/// Unless the server has it. Gives the server's name for it.
async fn upload(client: &Client, options: &Options) -> Result<String> {
    static TURNS: Mutex<BTreeMap<String, Weak<tokio::sync::Mutex<()>>>> = Mutex::new(BTreeMap::new());
    let (context, digest) = BuildContext::read(options, None).await?;
    // Samples that start side by side send it once.
    let turn = {
        let mut turns = locked(&TURNS);
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(&digest).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(digest.clone(), Arc::downgrade(&turn));
        turn
    };
    let _turn = turn.lock().await;
    let asking = client.perform(
        FindContext { context: format!("{UPLOADED}{digest}") },
        CallOptions::default(),
        Streams::new(),
    );
    if let Some(name) = asking.await?.context {
        return Ok(name);
    }
    let (tar, packing) = context.tar(Vec::new());
    let metered = tokio_util::io::InspectReader::new(tar, client.notifier.meter());
    let (packed, sent) = tokio::join!(
        packing,
        client.perform(UploadContext {}, CallOptions::default(), Streams::new().stdin(metered))
    );
    Ok(packed.and(sent)?.context.unwrap_or_default())
}
