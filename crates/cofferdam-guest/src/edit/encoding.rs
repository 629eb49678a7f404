//! Takes a file's BOM and UTF-16 encoding off for editing, and puts them back without loss.

use std::borrow::Cow;

use super::Refusal;

pub const UTF8_BOM: &[u8] = b"\xEF\xBB\xBF";

pub struct Decoded<'a> {
    /// UTF-16 becomes UTF-8, with three bytes for a lone surrogate. Anything else is left as it is.
    pub text: Cow<'a, [u8]>,
    bom: &'a [u8],
    utf16: Option<ByteOrder>,
    /// The half unit that ends a truncated UTF-16 file.
    odd_byte: &'a [u8],
}

#[derive(Clone, Copy)]
enum ByteOrder {
    Little,
    Big,
}

impl<'a> Decoded<'a> {
    pub fn new(bytes: &'a [u8], utf8_bom_is_text: bool) -> Self {
        let (bom_len, utf16) = match bytes {
            // UTF-32, whose BOM begins like UTF-16's.
            [0xFF, 0xFE, 0, 0, ..] => (0, None),
            [0xFF, 0xFE, ..] => (2, Some(ByteOrder::Little)),
            [0xFE, 0xFF, ..] => (2, Some(ByteOrder::Big)),
            _ if bytes.starts_with(UTF8_BOM) && !utf8_bom_is_text => (UTF8_BOM.len(), None),
            _ => (0, None),
        };
        let (bom, body) = bytes.split_at(bom_len);
        let Some(order) = utf16 else {
            return Self { text: body.into(), bom, utf16, odd_byte: &[] };
        };
        let (units, odd_byte) = body.as_chunks();
        Self { text: from_utf16(units, order).into(), bom, utf16, odd_byte }
    }

    /// Gives an edited `text` the encoding that the file came in.
    pub fn encode(&self, mut text: Vec<u8>) -> Result<Vec<u8>, Refusal> {
        // An edit that spells out the BOM must not double it.
        if !self.bom.is_empty() && text.starts_with(UTF8_BOM) && !self.text.starts_with(UTF8_BOM) {
            text.drain(..UTF8_BOM.len());
        }
        if let Some(order) = self.utf16 {
            text = to_utf16(&text, order).ok_or_else(|| {
                Refusal::invalid(
                    "the file is UTF-16 and the new text is not UTF-8",
                    "Send the edit as UTF-8.",
                )
            })?;
        }
        text.reserve_exact(self.bom.len() + self.odd_byte.len());
        text.splice(..0, self.bom.iter().copied());
        text.extend_from_slice(self.odd_byte);
        Ok(text)
    }
}

fn from_utf16(units: &[[u8; 2]], order: ByteOrder) -> Vec<u8> {
    let mut text = Vec::with_capacity(units.len());
    let units = units.iter().map(|&unit| match order {
        ByteOrder::Little => u16::from_le_bytes(unit),
        ByteOrder::Big => u16::from_be_bytes(unit),
    });
    for decoded in char::decode_utf16(units) {
        match decoded.map_err(|error| error.unpaired_surrogate()) {
            Ok(character) => text.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
            Err(lone) => text.extend([0xED, 0x80 | ((lone >> 6) as u8 & 0x3F), 0x80 | (lone as u8 & 0x3F)]),
        }
    }
    text
}

fn to_utf16(mut text: &[u8], order: ByteOrder) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(text.len() * 2);
    let mut push = |unit: u16| {
        bytes.extend(match order {
            ByteOrder::Little => unit.to_le_bytes(),
            ByteOrder::Big => unit.to_be_bytes(),
        })
    };
    while let Some(chunk) = text.utf8_chunks().next() {
        chunk.valid().encode_utf16().for_each(&mut push);
        match &text[chunk.valid().len()..] {
            [] => break,
            [0xED, high @ 0xA0..=0xBF, low @ 0x80..=0xBF, rest @ ..] => {
                push(0xD000 | (u16::from(high & 0x3F) << 6) | u16::from(low & 0x3F));
                text = rest;
            }
            _ => return None,
        }
    }
    Some(bytes)
}
