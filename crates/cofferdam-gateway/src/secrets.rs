//! Puts secrets into a request's headers, and knows how a response might spell them.

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use cofferdam_api::spec::{Destination, Host};
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use memchr::memmem;

#[derive(Clone, PartialEq)]
pub struct Secret {
    pub placeholder: String,
    pub value: String,
    pub hosts: Vec<Destination>,
}

impl Secret {
    pub(crate) fn is_for(&self, host: &Host, port: u16) -> bool {
        self.hosts.iter().any(|entry| entry.has(host, port))
    }

    /// As it is, in JSON, in a URL, and at each of the three places where it can begin in base64.
    pub(crate) fn spellings(&self) -> Vec<Vec<u8>> {
        let value = &self.value;
        let in_json = value.replace('\\', r"\\").replace('"', "\\\"");
        let in_url = String::from_iter(form_urlencoded::byte_serialize(value.as_bytes()));
        let plain = [value.clone(), in_json.replace('/', r"\/"), in_json, in_url.replace("%2F", "/"), in_url];
        let in_base64 = (0..3_usize).filter_map(|before| {
            let text = BASE64_STANDARD_NO_PAD.encode([&[0; 2][..before], value.as_bytes()].concat());
            let own = text.get((before * 8).div_ceil(6)..(before + value.len()) * 8 / 6)?;
            (own.len() >= 6).then(|| own.into())
        });
        let mut all = Vec::from_iter(plain.into_iter().chain(in_base64).map(String::into_bytes));
        all.sort();
        all.dedup();
        all
    }

    pub(crate) fn put_into(&self, headers: &mut HeaderMap) {
        for (name, value) in headers.iter_mut() {
            let basic = value.as_bytes().split_at_checked(6).filter(|_| name == AUTHORIZATION);
            let login = basic.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"basic "));
            let login =
                login.and_then(|(_, login)| self.put_in(&BASE64_STANDARD.decode(login.trim_ascii()).ok()?));
            let new = login.map(|login| format!("Basic {}", BASE64_STANDARD.encode(login)).into_bytes());
            if let Some(Ok(new)) = new.or_else(|| self.put_in(value.as_bytes())).map(HeaderValue::try_from) {
                *value = new;
                // Or HTTP/2's compression would let the length of a guess tell how good it is.
                value.set_sensitive(true);
            }
        }
    }

    /// Only the first, so that a request cannot be made to grow without bound.
    fn put_in(&self, text: &[u8]) -> Option<Vec<u8>> {
        let start = memmem::find(text, self.placeholder.as_bytes())?;
        Some([&text[..start], self.value.as_bytes(), &text[start + self.placeholder.len()..]].concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scrub::Scrubber;

    #[test]
    fn a_login_gets_the_secret_and_its_echo_loses_it() {
        let secret =
            Secret { placeholder: "HOLDER".into(), value: "sk/0123+456789".into(), hosts: Vec::new() };
        let basic = |login: String| format!("Basic {}", BASE64_STANDARD.encode(login));
        for user in ["", "a", "ab"] {
            let mut headers =
                HeaderMap::from_iter([(AUTHORIZATION, basic(format!("{user}:HOLDER")).parse().unwrap())]);
            secret.put_into(&mut headers);
            assert_eq!(headers[AUTHORIZATION], basic(format!("{user}:sk/0123+456789")));
            let echo = Scrubber::all(&secret.spellings().into(), headers[AUTHORIZATION].as_bytes());
            assert!(echo.iter().filter(|byte| **byte == b'*').count() >= 17, "{}", echo.escape_ascii());
        }
        let echo = Scrubber::all(
            &secret.spellings().into(),
            br"sk\/0123+456789 sk%2F0123%2B456789 sk/0123%2B456789",
        );
        assert!(echo.iter().all(|byte| b"* ".contains(byte)), "{}", echo.escape_ascii());
    }
}
