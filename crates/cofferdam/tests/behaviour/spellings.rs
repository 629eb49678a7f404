//! Every file call on random spellings of paths, against a model of the file system.

use std::collections::BTreeMap;

use cofferdam::{Edit, EntryKind, Files, Grep, Ran, Search, Transfer};

use crate::library::{open, runtime};
use crate::world::{Backend, World};

crate::cases! {
    &[Backend::Local, Backend::LocalUser, Backend::DockerDirect, Backend::Ssh, Backend::Kubernetes] => [calls_do_what_the_model_does],
}

const HOME: &str = "h";
const TREE: &str = "mkdir -p h/d d/d e; for f in f d/f h/f d/d/f; do printf x > $f; done
    ln -s d ld; ln -s f lf; ln -s n dangling; ln -s .. d/up; ln -s /workspace/d/d h/ld";
const NAMES: [&str; 14] = ["d", "d", "d", "e", "f", "f", "ld", "ld", "lf", "dangling", "up", "n", ".", ".."];

#[derive(Clone, Debug, PartialEq)]
enum Node {
    File(u64),
    Folder,
    Link(String),
}

/// From the workspace, with no link in it.
type Place = Vec<String>;

#[derive(Debug)]
enum Miss {
    Refused,
    /// The model knows only the workspace.
    Outside,
}

#[derive(Clone, Debug, PartialEq)]
struct Model(BTreeMap<Place, Node>);

struct Spelling {
    text: String,
    names: Vec<String>,
    demands_folder: bool,
    is_own_name: bool,
}

impl Spelling {
    fn random(random: &mut fastrand::Rng) -> Self {
        let start = random.choice(["", "", "", "./", "~/", "/workspace/", "/workspace//"]).unwrap();
        let parts: Vec<&str> =
            (0..random.choice([1, 1, 2, 2, 3]).unwrap()).map(|_| random.choice(NAMES).unwrap()).collect();
        let text = format!(
            "{start}{}{}",
            parts.join("/"),
            random.choice(["", "", "", "", "/", "//", "/."]).unwrap()
        );
        let names = (start == "~/").then_some(HOME).into_iter().chain(parts).filter(|name| *name != ".");
        Self {
            names: names.map(String::from).collect(),
            demands_folder: text.ends_with('/') || text.ends_with("/."),
            is_own_name: !matches!(text.rsplit('/').find(|name| !name.is_empty()), Some("." | "..")),
            text,
        }
    }
}

fn require(condition: bool) -> Result<(), Miss> {
    condition.then_some(()).ok_or(Miss::Refused)
}

impl Model {
    fn get(&self, place: &Place) -> Option<&Node> {
        if place.is_empty() { Some(&Node::Folder) } else { self.0.get(place) }
    }

    /// Where the names lead. With `makes`, missing folders on the way are made; the last name need not exist.
    fn walk(
        &mut self,
        mut at: Place,
        names: &[String],
        follows: bool,
        makes: bool,
        hops: u32,
    ) -> Result<Place, Miss> {
        require(hops < 20)?;
        for (index, name) in names.iter().enumerate() {
            let is_last = index + 1 == names.len();
            require(self.get(&at) == Some(&Node::Folder))?;
            if name == ".." {
                at.pop().ok_or(Miss::Outside)?;
                continue;
            }
            at.push(name.clone());
            match self.get(&at).cloned() {
                Some(Node::Link(target)) if follows || !is_last => {
                    at.pop();
                    let inside = target.strip_prefix("/workspace/");
                    let names: Vec<String> = inside.unwrap_or(&target).split('/').map(String::from).collect();
                    at = self.walk(
                        if inside.is_some() { Vec::new() } else { at },
                        &names,
                        true,
                        makes && is_last,
                        hops + 1,
                    )?;
                }
                None if makes && !is_last && !names[index..].contains(&"..".into()) => {
                    drop(self.0.insert(at.clone(), Node::Folder))
                }
                _ => {}
            }
        }
        Ok(at)
    }

    fn find(&mut self, path: &Spelling, follows: bool) -> Result<(Place, Node), Miss> {
        let place = self.walk(Vec::new(), &path.names, follows, false, 0)?;
        let node = self.get(&place).ok_or(Miss::Refused)?.clone();
        require(node == Node::Folder || !path.demands_folder).map(|()| (place, node))
    }

    fn below(&self, place: &Place) -> Vec<Place> {
        self.0.keys().filter(|other| other.starts_with(place) && *other != place).cloned().collect()
    }

    fn write(&mut self, names: &[String], size: u64) -> Result<(), Miss> {
        let place = self.walk(Vec::new(), names, true, true, 0)?;
        require(self.get(&place) != Some(&Node::Folder))?;
        self.0.insert(place, Node::File(size));
        Ok(())
    }

    fn rename(&mut self, from: &Spelling, to: &Spelling) -> Result<(), Miss> {
        require(from.is_own_name && to.is_own_name)?;
        let (source, node) = self.find(from, false)?;
        let target = self.walk(Vec::new(), &to.names, false, true, 0)?;
        require(node == Node::Folder || !to.demands_folder)?;
        let fits =
            |old: &Node| (*old == Node::Folder) == (node == Node::Folder) && self.below(&target).is_empty();
        require(source == target || (!target.starts_with(&source) && self.get(&target).is_none_or(fits)))?;
        for old in self.below(&source).into_iter().chain([source.clone()]) {
            let moved = self.0.remove(&old).unwrap();
            self.0.insert([&target[..], &old[source.len()..]].concat(), moved);
        }
        Ok(())
    }

    /// Gives the number that the call is to give.
    fn perform(&mut self, call: &str, path: &Spelling, to: &Spelling, size: u64) -> Result<u64, Miss> {
        let size_of = |node| if let Node::File(size) = node { size } else { 0 };
        match call {
            "stat" | "download" => return Ok(size_of(self.find(path, path.demands_folder)?.1)),
            "read" | "edit" => {
                let (place, Node::File(old)) = self.find(path, true)? else { return Err(Miss::Refused) };
                self.0.insert(place, Node::File(if call == "edit" { 2 * old } else { old }));
                return Ok(old);
            }
            "list" | "grep" => {
                let (place, node) = self.find(path, true)?;
                let mut found = if node == Node::Folder { self.below(&place) } else { vec![place] };
                found.retain(|place| call == "list" || matches!(self.0[place], Node::File(_)));
                return Ok(found.len() as u64);
            }
            "write" => require(!path.demands_folder).and_then(|()| self.write(&path.names, size))?,
            "upload" => {
                let is_folder = matches!(self.find(path, true), Ok((_, Node::Folder)));
                let inside = (is_folder || path.demands_folder).then(|| "f".into());
                self.write(&path.names.iter().cloned().chain(inside).collect::<Vec<_>>(), size)?;
            }
            "mkdir" => {
                let place =
                    self.walk(Vec::new(), &[&path.names[..], &["x".into()]].concat(), false, true, 0)?;
                assert_eq!(self.get(&place), None);
            }
            "rename" => self.rename(path, to)?,
            _ => {
                require(path.is_own_name)?;
                let (place, _) = self.find(path, false)?;
                require(call == "remove_all" || self.below(&place).is_empty())?;
                self.0.retain(|other, _| !other.starts_with(&place));
            }
        }
        Ok(0)
    }
}

async fn perform(
    world: &World,
    files: &Files,
    call: &str,
    path: &str,
    to: &str,
    size: u64,
) -> cofferdam::Result<u64> {
    let (content, all) = ("x".repeat(size as usize), Search::new);
    Ok(match call {
        "stat" => Some(files.stat(path).await?.value)
            .filter(|entry| entry.kind == EntryKind::File)
            .map_or(0, |entry| entry.size),
        "download" => {
            let copied = files
                .download(path, world.path(&format!("got/{}", fastrand::u64(..))), Transfer::new())
                .await?
                .value;
            if copied.folders > 0 { 0 } else { copied.bytes }
        }
        "read" => files.read(path).await?.value.len() as u64,
        "edit" => files.edit(path, Edit::replace_all("x", "xx")).await?.value.size_before.unwrap(),
        "list" => files.list(path, all()).await?.value.entries.len() as u64,
        "grep" => files.grep(Grep::literal("x"), path, all()).await?.value.matches.len() as u64,
        "write" => files.write(path, content).await.map(|_| 0)?,
        "upload" => files.upload(world.file("f", content), path, Transfer::new()).await.map(|_| 0)?,
        "mkdir" => files.mkdir(path).await.map(|_| 0)?,
        "rename" => files.rename(path, to).await.map(|_| 0)?,
        "remove" => files.remove(path).await.map(|_| 0)?,
        _ => files.remove_all(path).await.map(|_| 0)?,
    })
}

async fn observe(files: &Files) -> Model {
    let entries = files.list(".", Search::new()).await.unwrap().value.entries.into_iter();
    let node = |entry: &cofferdam::Entry| match entry.kind {
        EntryKind::File => Node::File(entry.size),
        EntryKind::Directory => Node::Folder,
        _ => Node::Link(entry.target.clone().unwrap()),
    };
    Model(
        entries
            .map(|entry| (entry.path.to_str().unwrap().split('/').map(String::from).collect(), node(&entry)))
            .collect(),
    )
}

fn calls_do_what_the_model_does(world: &World) {
    const CALLS: [&str; 12] = [
        "stat",
        "download",
        "read",
        "edit",
        "list",
        "grep",
        "write",
        "upload",
        "mkdir",
        "rename",
        "remove",
        "remove_all",
    ];
    world.up(&["-e", &format!("HOME=/workspace/{HOME}")]);
    let (sandbox, mut outcomes) = (open(world), std::collections::BTreeSet::new());
    let (files, seeds) = (sandbox.files(), if world.backend == Backend::Local { 60 } else { 12 });
    runtime().block_on(async {
        for seed in 0..seeds {
            let reset = cofferdam::Command::script(format!("rm -rf ./*; {TREE}"));
            assert!(sandbox.exec(reset).await.unwrap().success());
            let (mut random, mut model) = (fastrand::Rng::with_seed(seed), observe(&files).await);
            for call in CALLS.repeat(3) {
                let (path, to, size) =
                    (Spelling::random(&mut random), Spelling::random(&mut random), random.u64(1..50));
                let mut after = model.clone();
                let expected = after.perform(call, &path, &to, size);
                if [&path, &to].iter().any(|path| {
                    matches!(model.walk(Vec::new(), &path.names, true, false, 0), Err(Miss::Outside))
                }) || matches!(expected, Err(Miss::Outside))
                {
                    continue;
                }
                let found = perform(world, &files, call, &path.text, &to.text, size).await;
                let case =
                    format!("seed {seed}: {call} {:?} {:?} gave {found:?} in {model:?}", path.text, to.text);
                assert_eq!(found.as_ref().ok(), expected.as_ref().ok(), "{case}");
                assert!(
                    call == "upload" || found.as_ref().err().is_none_or(|error| error.ran() == Ran::No),
                    "{case}"
                );
                model = if found.is_ok() { after } else { model };
                assert_eq!(observe(&files).await, model, "{case}");
                outcomes.insert((call, found.is_ok()));
            }
        }
    });
    assert_eq!(outcomes.len(), 2 * CALLS.len(), "{outcomes:?}");
}
