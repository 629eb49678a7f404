use std::fs;
use std::path::Path;

use cofferdam_api::{Code, Error, SnapshotReason};
use cofferdam_protocol::snapshot::{Body, Hash, Node, ObjectKind};

use super::{Draft, Result, Role, Saved, Store, Stores};
use crate::record::Record;
use crate::snapshots::{import, take_in};

fn with_store(test: impl FnOnce(&Store, &Path) -> Result<()>) {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("tree")).unwrap();
    let done = Stores::new(folder.path()).of(None).with(|store| test(store, &folder.path().join("tree")));
    done.map_err(Error::from).unwrap();
}

fn take(
    store: &Store,
    tree: &Path,
    sandbox: &str,
    reason: SnapshotReason,
    label: Option<&str>,
) -> Result<Saved> {
    let top = import(store, sandbox, tree, Path::new("/no/state"))?;
    let draft = Draft::new(&Record { id: sandbox.into(), ..Record::default() }, reason, None);
    let saved = store.add(Draft { label: label.map(String::from), ..draft }, top)?;
    store.drop_capture(sandbox).map(|()| saved)
}

fn code<T>(result: Result<T>) -> Option<Code> {
    result.err().map(|fault| Error::from(fault).code())
}

fn assert_readable(store: &Store, folder: Option<Hash>) {
    for node in store.folder(folder).map_err(Error::from).unwrap() {
        assert_eq!(code(store.content(&node.body, |_, _| Ok(()))), None);
        assert_readable(store, node.body.folder());
    }
}

#[test]
fn what_is_kept_stays_whole_and_the_rest_goes_whatever_the_order() {
    for seed in 0..5 {
        let mut random = fastrand::Rng::with_seed(seed);
        with_store(|store, tree| {
            for _ in 0..60 {
                let (sandbox, all) = (["a", "b", "c"][random.usize(..3)], store.list(None)?);
                let path = tree.join(format!("{}/{}", random.u8(..3), random.u8(..3)));
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, vec![random.u8(..3); [0, 9, 300_000][random.usize(..3)]]).unwrap();
                match (random.u8(..7), random.choice(&all)) {
                    (0, Some(saved)) => drop(store.remove(&saved.id)?),
                    (1, Some(saved)) => store.use_as(sandbox, Role::Origin, Some(&saved.id))?,
                    (2, _) => drop(store.forget_sandbox(sandbox)?),
                    (3, _) => drop(import(store, sandbox, tree, Path::new("/no/state"))?),
                    _ => drop(take(
                        store,
                        tree,
                        sandbox,
                        SnapshotReason::Asked,
                        random.bool().then_some(sandbox),
                    )?),
                }
                store.list(None)?.iter().for_each(|saved| assert_readable(store, Some(saved.top)));
            }
            store.sandboxes()?.iter().try_for_each(|sandbox| store.forget_sandbox(sandbox).map(drop))?;
            for saved in store.list(None)? {
                assert!(store.remove(&saved.label.unwrap())?.removed, "seed {seed}");
            }
            assert_eq!(
                store.number("SELECT (SELECT count(*) FROM objects) + (SELECT count(*) FROM contents)")?,
                0,
                "seed {seed}"
            );
            Ok(())
        });
    }
}

#[test]
fn history_keeps_its_last_hundred_and_what_is_used() {
    with_store(|store, tree| {
        let take = |number: u32| {
            fs::write(tree.join("file"), number.to_string()).unwrap();
            take(store, tree, "a", SnapshotReason::Track, None)
        };
        let (used, unused) = (take(0)?, take(1)?);
        store.use_as("b", Role::Origin, Some(&used.id))?;
        (2..120).try_for_each(|number| take(number).map(drop))?;
        assert_eq!((store.list(None)?.len(), code(store.find(&used.id))), (101, None));
        assert_eq!(code(store.find(&unused.id)), Some(Code::SnapshotNotFound));
        Ok(())
    });
}

fn offer(store: &Store, objects: &[(ObjectKind, Vec<u8>)], top: Hash) -> Result<bool> {
    take_in(store, "guest", top, |hashes, deliver| {
        let find =
            |hash: &Hash| objects.iter().find(|(kind, data)| kind.hash(data) == *hash).unwrap_or(&objects[0]);
        hashes.iter().try_for_each(|hash| deliver(Some(find(hash).1.clone())))
    })
}

fn folder(names: std::ops::Range<u8>, body: &Body) -> Vec<u8> {
    let node = |name: u8| Node {
        name: vec![b'a' + name].into(),
        body: body.clone(),
        mode: 0,
        modified: (0, 0),
        uid: None,
        gid: None,
        same_as: None,
    };
    names.map(node).flat_map(|node| cofferdam_protocol::to_bytes(&node)).collect()
}

#[test]
fn content_under_another_hash_is_not_stored() {
    with_store(|store, _| {
        let hash = ObjectKind::Chunk.hash(b"honest");
        let top = folder(0..1, &Body::File { size: 6, hash });
        let objects = [(ObjectKind::Chunk, b"poison".to_vec()), (ObjectKind::Folder, top.clone())];
        assert_eq!(
            code(offer(store, &objects, ObjectKind::Folder.hash(&top))),
            Some(Code::ProtocolViolation)
        );
        assert!(!store.has(hash)?);
        Ok(())
    });
}

#[test]
fn a_few_folders_that_repeat_each_other_are_counted_in_full() {
    for (width, depth, expected) in
        [(10, 5, None), (10, 12, Some(Code::LimitExceeded)), (1, 300, Some(Code::LimitExceeded))]
    {
        with_store(|store, _| {
            let (mut objects, mut hash) =
                (vec![(ObjectKind::Folder, Vec::new())], ObjectKind::Folder.hash(&[]));
            for _ in 0..depth {
                let above = folder(0..width, &Body::Folder(hash));
                hash = ObjectKind::Folder.hash(&above);
                objects.push((ObjectKind::Folder, above));
            }
            assert_eq!(code(offer(store, &objects, hash)), expected, "{width} wide, {depth} deep");
            Ok(())
        });
    }
}

#[test]
fn a_later_version_is_refused_and_left_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Stores::new(folder.path()).of(Some("acme"));
    open()
        .with(|store| Ok(store.connection.pragma_update(None, "user_version", 2)?))
        .map_err(Error::from)
        .unwrap();
    let error = Error::from(open().with(|store| store.list(None)).unwrap_err());
    assert!(error.message().contains("has version 2"), "{error}");
}
