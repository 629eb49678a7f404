//! Users and groups, from `/etc/passwd` and `/etc/group`. A static program has no NSS.

use std::io::Read;

use rustix::process::{Gid, Uid, getegid, geteuid};
use rustix::thread::{CapabilitySet, CapabilitySets};

use cofferdam_protocol::{Failure, Reason, hints};

/// The home of a user whom the image does not know, where the root file system is read-only.
pub const FALLBACK_HOME: &str = "/tmp";

#[derive(Clone, Debug, PartialEq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub name: Option<String>,
    pub home: String,
}

/// The file as text. Its size is bounded and it is opened without blocking: the sandbox may have put anything there.
pub fn read_table(path: &str) -> String {
    use std::os::unix::fs::OpenOptionsExt;
    let mut bytes = Vec::with_capacity(4096);
    if let Ok(file) = std::fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path) {
        let _ = file.take(16 << 20).read_to_end(&mut bytes);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

fn rows(table: &str, least_fields: usize) -> impl Iterator<Item = Vec<&str>> {
    table.lines().map(|line| line.split(':').collect::<Vec<_>>()).filter(move |row| row.len() >= least_fields)
}

/// `u32::MAX` means "leave unchanged" to the kernel, so it is no id.
fn id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|id| *id != u32::MAX)
}

fn not_found(kind: &str, name: &str, table: &str) -> Failure {
    let known: Vec<&str> = rows(table, 3).map(|row| row[0]).take(40).collect();
    let known = if known.is_empty() { "none".into() } else { known.join(", ") };
    Failure::new(Reason::UserNotFound, format!("there is no {kind} {name:?}"))
        .hint(format!("Known {kind}s: {known}. A numeric id needs no entry."))
}

impl User {
    /// Finds `USER[:GROUP]`, by name or number. Empty means this process's own user.
    pub fn find(wanted: &str) -> Result<Self, Failure> {
        let own = match geteuid().as_raw() {
            0 => "0".to_owned(),
            uid => format!("{uid}:{}", getegid().as_raw()),
        };
        let wanted = if wanted.is_empty() { &own } else { wanted };
        Self::from_tables(wanted, &read_table("/etc/passwd"), &read_table("/etc/group"))
    }

    fn from_tables(wanted: &str, passwd: &str, groups: &str) -> Result<Self, Failure> {
        let (user, group) = wanted.split_once(':').unwrap_or((wanted, ""));
        let entry = rows(passwd, 6).filter(|row| row[0] == user || row[2] == user).find_map(|row| {
            let home = if row[5].is_empty() { "/" } else { row[5] };
            Some((id(row[2])?, id(row[3])?, Some(row[0].to_owned()), home.to_owned()))
        });
        let (uid, mut gid, name, home) = entry
            .or_else(|| Some((id(if user == "root" { "0" } else { user })?, 0, None, "/".into())))
            .ok_or_else(|| not_found("user", user, passwd))?;
        let mut supplementary = Vec::new();
        if group.is_empty() {
            let member = |row: &Vec<&str>| row[3].split(',').any(|member| Some(member) == name.as_deref());
            supplementary.extend(rows(groups, 4).filter(member).filter_map(|row| id(row[2])));
        } else {
            gid = id(group)
                .or_else(|| id(rows(groups, 3).find(|row| row[0] == group)?[2]))
                .ok_or_else(|| not_found("group", group, groups))?;
        }
        supplementary.retain(|other| *other != gid);
        supplementary.insert(0, gid);
        Ok(Self { uid, gid, groups: supplementary, name, home })
    }

    /// Makes this process the user, for good.
    pub fn assume(&self, withheld_capabilities: u64) -> Result<(), Failure> {
        let is_root = geteuid().is_root();
        self.switcher(withheld_capabilities)().map_err(|error| {
            if !is_root {
                return Failure::new(
                    Reason::Unsupported,
                    "only one user exists, since the guest is not root",
                )
                .hint(hints::LEAVE_OUT_USER);
            }
            Failure::new(
                Reason::Unsupported,
                format!("the guest may not become user {}:{}", self.uid, self.gid),
            )
            .hint("The sandbox needs the SETUID and SETGID capabilities, and ids that exist in it.")
            .cause(error)
        })
    }

    /// As `assume`, but what this gives allocates nothing.
    pub fn switcher(&self, withheld_capabilities: u64) -> impl Fn() -> rustix::io::Result<()> {
        let groups: Vec<Gid> = self.groups.iter().map(|gid| Gid::from_raw(*gid)).collect();
        let withheld = CapabilitySet::from_bits_retain(withheld_capabilities);
        move || {
            if !geteuid().is_root() {
                return if self.uid == geteuid().as_raw() { Ok(()) } else { Err(rustix::io::Errno::PERM) };
            }
            for capability in withheld.iter() {
                let _ = rustix::thread::remove_capability_from_bounding_set(capability);
            }
            // A user namespace with one id forbids the call, and has no other group to leave.
            rustix::thread::set_thread_groups(&groups)
                .or_else(|error| if self.uid == 0 { Ok(()) } else { Err(error) })?;
            rustix::thread::set_thread_gid(Gid::from_raw(self.gid))?;
            rustix::thread::set_thread_uid(Uid::from_raw(self.uid))?;
            if self.uid == 0 && !withheld.is_empty() {
                keep_capabilities(rustix::thread::capabilities(None)?.permitted - withheld)?;
            }
            Ok(())
        }
    }
}

pub fn keep_capabilities(kept: CapabilitySet) -> rustix::io::Result<()> {
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    rustix::thread::set_capabilities(None, sets)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(wanted: &str) -> Result<(u32, Vec<u32>, String), Option<Reason>> {
        let passwd = "# note\n\nroot:x:0:0::/root:/bin/sh\nbroken:x:y:z:::\nann:x:7:8::/home/ann:/bin/sh\n";
        let user = User::from_tables(wanted, passwd, "staff:x:8:ann\nextra:x:9:bob,ann\n");
        user.map(|user| (user.uid, user.groups, user.home)).map_err(|failure| failure.reason)
    }

    #[test]
    fn users_are_found_by_name_or_number() {
        assert_eq!(find("ann"), Ok((7, vec![8, 9], "/home/ann".into())));
        assert_eq!(find("7"), find("ann"));
        assert_eq!(find("ann:extra"), Ok((7, vec![9], "/home/ann".into())));
        assert_eq!(find("55:66"), Ok((55, vec![66], "/".into())));
        for unknown in ["bob", "broken", "ann:nope", "4294967295", "-1"] {
            assert_eq!(find(unknown), Err(Some(Reason::UserNotFound)), "{unknown}");
        }
    }
}
