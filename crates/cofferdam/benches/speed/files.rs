//! Small files on a warm library handle. The group also has the copies and the transcript's cost.

use bollard::query_parameters::{DownloadFromContainerOptions, UploadToContainerOptions};
use futures_util::TryStreamExt;

use crate::rig::{Link, Rig, Subject};
use crate::table::Row;
use crate::timing::{medians, turn};
use crate::{copies, transcript};

const ROUNDS: usize = 3;
const NAME: &str = "small";
const CONTENT: &[u8] = &[b'x'; 1024];

pub fn run(rig: &Rig) -> Vec<Row> {
    let (direct, relay) = (rig.subject(Link::Direct), rig.subject(Link::Relay));
    let mut rows = small_files(rig, &direct, &relay);
    // Before the copies, whose dirty pages would slow the journal's checkpoints.
    rows.extend(transcript::cost(rig, &direct));
    rows.extend(copies::compare(rig, &direct, &relay));
    rows
}

fn small_files(rig: &Rig, direct: &Subject, relay: &Subject) -> Vec<Row> {
    let (engine, container) = (rig.engine(), rig.peer_container());

    let write = |subject: &Subject| {
        turn(&|| drop(rig.block_on(subject.sandbox.files().write(NAME, CONTENT)).expect("write a file")))
    };
    let put = || turn(&|| rig.block_on(put_archive(&engine, &container)));
    let writes = medians(ROUNDS, [&|| write(direct), &|| write(relay), &put]);

    let read = |subject: &Subject| {
        turn(&|| {
            assert_eq!(rig.block_on(subject.sandbox.files().read(NAME)).expect("read a file").value, CONTENT)
        })
    };
    let get = || turn(&|| rig.block_on(get_archive(&engine, &container)));
    let reads = medians(ROUNDS, [&|| read(direct), &|| read(relay), &get]);

    let rows = |verb, [direct, relay, api]: [_; 3]| {
        [(Link::Direct, direct), (Link::Relay, relay)].map(|(link, ours)| {
            let work = format!("Warm 1 KiB {verb}, {}", link.name());
            Row::timed(work, ours, "Engine archive API", api)
        })
    };
    rows("write", writes).into_iter().chain(rows("read", reads)).collect()
}

async fn put_archive(engine: &bollard::Docker, container: &str) {
    let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_size(CONTENT.len() as u64);
    header.set_mode(0o644);
    archive.append_data(&mut header, NAME, CONTENT).expect("pack a file");
    let body = bollard::body_full(archive.into_inner().expect("end the archive").into());
    let options = UploadToContainerOptions { path: "/".into(), ..Default::default() };
    engine.upload_to_container(container, Some(options), body).await.expect("put an archive");
}

async fn get_archive(engine: &bollard::Docker, container: &str) {
    let options = DownloadFromContainerOptions { path: format!("/{NAME}") };
    let archive = engine.download_from_container(container, Some(options)).map_ok(Vec::from).try_concat();
    assert!(archive.await.expect("get an archive").len() > CONTENT.len());
}
