//! What init does for the default user at boot. A failure here is logged, and shows when a command needs it.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;

use crate::system::{Context, User, read_table};
use cofferdam_protocol::Settings;

pub fn prepare(settings: &Settings) {
    let Ok(user) = User::find(&settings.user) else { return };
    let folder = Path::new(&settings.workspace);
    let workspace = (settings.owns_workspace || !folder.exists()).then(|| give(folder, &user));
    let name =
        settings.user_name.as_deref().filter(|_| user.name.is_none() || !Path::new(&user.home).exists());
    for error in workspace.into_iter().chain(name.map(|name| introduce(name, &user))).filter_map(Result::err)
    {
        eprintln!("cofferdam-guest: {error}");
    }
}

/// A new volume belongs to root, and the engine may make it root's again at each start.
fn give(folder: &Path, user: &User) -> io::Result<()> {
    fs::create_dir_all(folder).context(format_args!("make {}", folder.display()))?;
    if user.uid != 0 && fs::metadata(folder)?.uid() == 0 {
        chown(folder, Some(user.uid), Some(user.gid)).context("give the workspace to the user")?;
    }
    Ok(())
}

/// Gives a bare uid a name and a home, which git, ssh and many build tools insist on.
fn introduce(name: &str, user: &User) -> io::Result<()> {
    let append = |path: &str, key: String, line: &dyn Fn(&str) -> String| -> io::Result<()> {
        let table = read_table(path);
        if table.lines().any(|row| row.split(':').nth(2) == Some(&key)) {
            return Ok(());
        }
        let taken = table.lines().any(|row| row.split(':').next() == Some(name));
        let name = if taken { format!("{name}{key}") } else { name.into() };
        let separator = if table.is_empty() || table.ends_with('\n') { "" } else { "\n" };
        let mut file = fs::File::options().create(true).append(true).open(path).context("name the user")?;
        writeln!(file, "{separator}{}", line(&name))
    };
    let (uid, gid) = (user.uid, user.gid);
    append("/etc/group", gid.to_string(), &|name| format!("{name}:x:{gid}:"))?;
    append("/etc/passwd", uid.to_string(), &|name| format!("{name}:x:{uid}:{gid}::/home/{name}:/bin/sh"))?;
    match User::find(&uid.to_string()) {
        Ok(named) if !Path::new(&named.home).exists() => give(Path::new(&named.home), user),
        _ => Ok(()),
    }
}
