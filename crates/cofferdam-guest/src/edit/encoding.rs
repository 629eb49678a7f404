//! Takes a file's BOM and UTF-16 encoding off for editing, and puts them back. Only a BOM names an encoding.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE};

use super::outcome::{Edited, Error, Reason};

pub const UTF8_BOM: &[u8] = b"\xEF\xBB\xBF";
const CONVERT: &str = "Convert it to UTF-8 first, with iconv for instance, or change it with a command.";

pub struct Decoded<'a> {
    /// UTF-16 becomes UTF-8. Anything else is left as it is.
    pub text: Cow<'a, [u8]>,
    bom: &'a [u8],
    encoding: &'static Encoding,
}

impl<'a> Decoded<'a> {
    pub fn new(bytes: &'a [u8], utf8_bom_is_text: bool) -> Result<Self, Error> {
        let marked = Encoding::for_bom(bytes).filter(|(encoding, _)| *encoding != UTF_8 || !utf8_bom_is_text);
        let (encoding, bom_length) = marked.unwrap_or((UTF_8, 0));
        let (bom, body) = bytes.split_at(bom_length);
        if encoding == UTF_8 {
            return Ok(Self { text: body.into(), bom, encoding });
        }
        let damaged =
            || Error::invalid(format!("its BOM says {}, and the rest is not that", encoding.name()), CONVERT);
        let text = encoding.decode_without_bom_handling_and_without_replacement(body).ok_or_else(damaged)?;
        Ok(Self { text: text.into_owned().into_bytes().into(), bom, encoding })
    }

    /// Gives an edited `text` the encoding that the file came in.
    pub fn encode(&self, mut text: Vec<u8>) -> Result<Vec<u8>, Error> {
        // An edit that spells out the BOM must not double it.
        if !self.bom.is_empty() && text.starts_with(UTF8_BOM) && !self.text.starts_with(UTF8_BOM) {
            text.drain(..UTF8_BOM.len());
        }
        if self.encoding != UTF_8 {
            let not_utf8 = |_| {
                Error::invalid("the file is UTF-16 and the new text is not UTF-8", "Send the edit as UTF-8.")
            };
            let bytes_of = if self.encoding == UTF_16BE { u16::to_be_bytes } else { u16::to_le_bytes };
            text = str::from_utf8(&text).map_err(not_utf8)?.encode_utf16().flat_map(bytes_of).collect();
        }
        text.reserve_exact(self.bom.len());
        text.splice(..0, self.bom.iter().copied());
        Ok(text)
    }
}

/// Refuses an edit that would leave two encodings in the file, or that is of a file which a read calls binary.
pub fn in_one_encoding(before: &[u8], edited: Result<Edited, Error>) -> Result<Edited, Error> {
    let old = Decoded::new(before, true)?.text;
    if memchr::memchr(0, &old[..old.len().min(64 << 10)]).is_some() {
        return Err(Error::invalid(
            "it holds NUL bytes, so it is binary, UTF-32, or UTF-16 with no BOM",
            CONVERT,
        ));
    }
    let (old_wide, old_foreign) = beyond_ascii(&old);
    let edited = edited.map_err(|mut refusal| {
        if old_foreign > 0 && refusal.reason == Reason::NoMatch {
            refusal.message += ", which is not UTF-8, so only its ASCII can be quoted";
        }
        refusal
    })?;
    let (new_wide, new_foreign) = beyond_ascii(&Decoded::new(&edited.content, true)?.text);
    match () {
        () if old_foreign > 0 && new_foreign > 0 && new_wide > old_wide => Err(Error::invalid(
            "the file is not UTF-8, and the new text would bring that second encoding in",
            CONVERT,
        )),
        () if old_foreign == 0 && new_foreign > 0 && new_wide > 0 => {
            Err(Error::invalid("the file is UTF-8 and the new text is not", "Send the edit as UTF-8."))
        }
        () => Ok(edited),
    }
}

/// How many bytes are in UTF-8's longer sequences, and how many are not UTF-8.
fn beyond_ascii(text: &[u8]) -> (usize, usize) {
    text.utf8_chunks().fold((0, 0), |(wide, foreign), chunk| {
        (
            wide + chunk.valid().bytes().filter(|byte| !byte.is_ascii()).count(),
            foreign + chunk.invalid().len(),
        )
    })
}
