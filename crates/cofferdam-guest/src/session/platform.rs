//! What commands here find around them.

use crate::system::{User, read_table};
use crate::workers::keeper::{environment, find_bash};
use cofferdam_protocol::{Failure, Launch, Platform, Settings};

pub fn describe(settings: &Settings) -> Result<Platform, Failure> {
    let (system, user) = (rustix::system::uname(), User::find(&settings.user)?);
    let distribution = ["/etc/os-release", "/usr/lib/os-release"].into_iter().find_map(|path| {
        let table = read_table(path);
        let name = table.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="))?;
        Some(name.trim_matches(['"', '\'']).chars().take(200).collect())
    });
    let mut env = environment(settings, &Launch::default(), &user, "/".as_ref());
    Ok(Platform {
        distribution,
        kernel: system.release().to_string_lossy().into(),
        architecture: system.machine().to_string_lossy().into(),
        user: user.name,
        uid: user.uid,
        gid: user.gid,
        home: env.remove("HOME").unwrap_or(user.home),
        shell: Some(if find_bash(&env).is_some() { "bash" } else { "sh" }.into()),
    })
}
