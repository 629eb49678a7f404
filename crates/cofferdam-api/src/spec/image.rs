//! An image's name, taken apart. An engine judges it, and takes more than OCI's grammar does, such as `[::1]:5000/app`.

/// `[REGISTRY/]PATH[:TAG][@DIGEST]`
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ImageReference<'a> {
    pub registry: Option<&'a str>,
    /// With the registry.
    pub repository: &'a str,
    pub tag: Option<&'a str>,
    pub digest: Option<&'a str>,
}

impl<'a> ImageReference<'a> {
    pub fn parse(text: &'a str) -> Self {
        let (name, digest) = text.split_once('@').map_or((text, None), |(name, digest)| (name, Some(digest)));
        let (repository, tag) = match name.rsplit_once(':') {
            Some((repository, tag)) if !tag.contains('/') => (repository, Some(tag)),
            _ => (name, None),
        };
        let first = repository.split_once('/').map(|(first, _)| first);
        let registry = first.filter(|first| first.contains(['.', ':']) || *first == "localhost");
        Self { registry, repository, tag, digest }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_no_tag_and_a_user_no_registry() {
        for (text, registry, repository, tag, digest) in [
            ("user/app:v1", None, "user/app", Some("v1"), None),
            ("localhost/app", Some("localhost"), "localhost/app", None, None),
            ("[::1]:5000/app", Some("[::1]:5000"), "[::1]:5000/app", None, None),
            ("a.io/app:v1@sha256:0", Some("a.io"), "a.io/app", Some("v1"), Some("sha256:0")),
        ] {
            assert_eq!(ImageReference::parse(text), ImageReference { registry, repository, tag, digest });
        }
    }
}
