//! Reads the name and the protocols from a TLS ClientHello, and refuses whatever two servers might read differently.
//!
//! rustls reads only a hello that it could answer, which leaves out BusyBox's and other old clients'.

const HANDSHAKE: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const SERVER_NAME: &[u8] = &[0, 0];
const PROTOCOLS: &[u8] = &[0, 16];

#[derive(Debug, Default, PartialEq)]
pub struct Hello {
    pub name: Option<String>,
    pub protocols: Vec<Vec<u8>>,
}

#[derive(Debug, PartialEq)]
pub enum Unread {
    Incomplete,
    Invalid,
}

/// Takes a field that begins with its length, in so many bytes.
fn field<'a>(bytes: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length = bytes.split_off(..width)?.iter().fold(0, |sum, byte| sum << 8 | usize::from(*byte));
    bytes.split_off(..length)
}

/// As [`field`], for one that must be all there is.
fn only_field(mut bytes: &[u8]) -> Option<&[u8]> {
    field(&mut bytes, 2).filter(|_| bytes.is_empty())
}

impl Hello {
    /// It may be spread over any number of records.
    pub fn read(mut records: &[u8]) -> Result<Self, Unread> {
        let mut message = Vec::new();
        loop {
            if records.split_off(..3).ok_or(Unread::Incomplete)?[0] != HANDSHAKE {
                return Err(Unread::Invalid);
            }
            message.extend(field(&mut records, 2).ok_or(Unread::Incomplete)?);
            let [CLIENT_HELLO, ref rest @ ..] = message[..] else { return Err(Unread::Invalid) };
            let mut rest = rest;
            if let Some(body) = field(&mut rest, 3) {
                return Self::parse(body).filter(|_| rest.is_empty()).ok_or(Unread::Invalid);
            }
        }
    }

    fn parse(mut body: &[u8]) -> Option<Self> {
        // The version and the random bytes; then the session, the ciphers and the compressions.
        body.split_off(..34)?;
        [1, 2, 1].into_iter().try_for_each(|width| field(&mut body, width).map(drop))?;
        let (mut hello, mut extensions) =
            (Self::default(), if body.is_empty() { body } else { only_field(body)? });
        while !extensions.is_empty() {
            match (extensions.split_off(..2)?, field(&mut extensions, 2)?) {
                (SERVER_NAME, content) => {
                    let name = only_field(only_field(content)?.strip_prefix(&[0])?)?;
                    if hello.name.replace(str::from_utf8(name).ok()?.into()).is_some() {
                        return None;
                    }
                }
                (PROTOCOLS, content) => {
                    let mut list = only_field(content)?;
                    while !list.is_empty() {
                        hello.protocols.push(field(&mut list, 1)?.into());
                    }
                }
                _ => {}
            }
        }
        Some(hello)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sized(width: usize, content: &[u8]) -> Vec<u8> {
        [&content.len().to_be_bytes()[8 - width..], content].concat()
    }

    /// With no other extension, as BusyBox's has none that rustls needs.
    fn message(extensions: &[&[&str]]) -> Vec<u8> {
        let entry = |name: &&str| [vec![0], sized(2, name.as_bytes())].concat();
        let extension = |names: &&[&str]| {
            [vec![0, 0], sized(2, &sized(2, &Vec::from_iter(names.iter().flat_map(entry))))].concat()
        };
        let body = [
            &[3; 34][..],
            &[0, 0, 2, 0, 47, 1, 0],
            &sized(2, &Vec::from_iter(extensions.iter().flat_map(extension))),
        ];
        [vec![CLIENT_HELLO], sized(3, &body.concat())].concat()
    }

    fn records(message: &[u8], size: usize) -> Vec<u8> {
        message.chunks(size).flat_map(|part| [vec![HANDSHAKE, 3, 1], sized(2, part)].concat()).collect()
    }

    #[test]
    fn a_hello_gives_its_name_however_it_is_cut_into_records() {
        for bytes in [1, 7, 1_000].map(|size| records(&message(&[&["a.test"]]), size)) {
            assert_eq!(Hello::read(&bytes).unwrap().name.unwrap(), "a.test");
            (0..bytes.len()).for_each(|cut| assert_eq!(Hello::read(&bytes[..cut]), Err(Unread::Incomplete)));
        }
    }

    #[test]
    fn a_second_name_has_nowhere_to_hide() {
        let [good, evil] = ["a.test", "evil.test"].map(|name| message(&[&[name]]));
        for bytes in [
            records(&message(&[&["a.test", "evil.test"]]), 1_000),
            records(&message(&[&["evil.test"], &["a.test"]]), 1_000),
            records(&[good, evil.clone()].concat(), 1_000),
            [vec![21, 3, 1, 0, 2, 1, 90], records(&evil, 1_000)].concat(),
        ] {
            assert_eq!(Hello::read(&bytes), Err(Unread::Invalid));
        }
    }
}
