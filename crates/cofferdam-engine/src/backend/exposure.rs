//! Mounts of this machine that overlap the state folder, which has every sandbox's environment and options.

use std::path::{Path, PathBuf};

use cofferdam_api::spec::{Mount, Source};

use super::BackendContext;
use crate::record::Layout;

struct Overlap<'a> {
    mount: &'a Mount,
    /// Where the state folder shows in the sandbox. `None` if the mount is that folder, or a part of it.
    inside: Option<PathBuf>,
}

fn overlaps(context: &BackendContext) -> impl Iterator<Item = Overlap<'_>> {
    let spec = &context.record.spec;
    spec.volume.iter().filter_map(move |mount| {
        let Source::Path(source) = &mount.source else { return None };
        let source = std::fs::canonicalize(source).ok()?;
        if source.starts_with(&context.state_folder) {
            return Some(Overlap { mount, inside: None });
        }
        let inside = Path::new(&mount.target).join(context.state_folder.strip_prefix(source).ok()?);
        // Another mount may lie over it.
        let shows = spec.mount_over(&inside.to_string_lossy()) == Some(mount);
        shows.then_some(Overlap { mount, inside: Some(inside) })
    })
}

/// Notes where the sandbox is to see an empty folder in place of the state folder, and tells of what that leaves open.
pub fn cover(context: &BackendContext, layout: Layout) -> Layout {
    let targets = context.record.spec.volume.iter().map(|mount| &mount.target);
    let needed: Vec<&String> = targets.chain([&layout.workspace]).collect();
    let covers = overlaps(context)
        .filter_map(|overlap| overlap.inside?.into_os_string().into_string().ok())
        .filter(|inside| !needed.iter().any(|path| Path::new(path).starts_with(inside)))
        .collect();
    let layout = Layout { covers, ..layout };
    caveats(context, &layout).into_iter().for_each(|caveat| context.notifier.say(caveat));
    layout
}

pub fn caveats(context: &BackendContext, layout: &Layout) -> Vec<String> {
    let caveat = |Overlap { mount: Mount { target, read_only, .. }, inside }| {
        let covered = inside.filter(|inside| layout.covers.iter().any(|cover| Path::new(cover) == inside));
        let danger = match covered {
            None => {
                "exposes Cofferdam's state folder or a part of it, where other sandboxes keep their secrets"
            }
            // A mount point cannot be renamed, and the folders above it can.
            Some(inside) if *read_only || inside.parent() == Some(Path::new(target)) => return None,
            Some(_) => {
                "holds Cofferdam's state folder, which is hidden there but can be moved aside and replaced"
            }
        };
        Some(format!("the mount at {target} {danger} (mount another folder, or move COFFERDAM_HOME)"))
    };
    overlaps(context).filter_map(caveat).collect()
}
