//! The records that a spec comes to: one, or one for each service of a group.

use cofferdam_api::spec::Options;
use cofferdam_api::text::random_id;
use cofferdam_api::{Code, Error, Result};

use crate::record::{Group, Record};

/// The main sandbox first.
pub fn drafts(name: &str, id: String, spec: Options) -> Vec<Record> {
    let services =
        Vec::from_iter(spec.with_others().filter_map(|it| Some(it.member.as_ref()?.service.clone())));
    if services.is_empty() {
        return vec![Record { name: name.into(), id, spec, ..Record::default() }];
    }
    let group = Group { id: id.clone(), name: name.into(), services };
    let draft = |(position, ((_, name), own)): (usize, ((String, String), &Options))| Record {
        name,
        id: if position == 0 { id.clone() } else { random_id() },
        spec: own.clone().with_lifetime_of(&spec),
        group: Some(group.clone()),
        is_assembling: position == 0,
        ..Record::default()
    };
    group.members(name).zip(spec.with_others()).enumerate().map(draft).collect()
}

/// For a group of several services.
pub fn check_idle(spec: &Options) -> Result<()> {
    spec.tenant.as_ref().map(drop).ok_or_else(|| {
        Error::new(
            Code::Unsupported,
            "a group of several services can have --idle only on a server, which watches them all",
        )
        .with_hint("Use --ttl, or stop it.")
    })
}
