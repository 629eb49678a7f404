//! An image file as a model can take it: whole if it is small, and else shrunk.

use std::io::Cursor;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use image::codecs::jpeg::JpegEncoder;
use image::{ImageFormat, ImageReader, ImageResult, Limits};
use schemars::JsonSchema;
use serde::Serialize;

/// The largest file that is fetched.
pub const MAX_FILE: u64 = 32 << 20;
/// Model APIs refuse a conversation that holds larger ones.
const MAX_SIDE: u32 = 2_000;
const MAX_BYTES: usize = 1 << 20;
const MAX_DECODED: u64 = 256 << 20;

#[derive(Serialize, JsonSchema)]
pub struct Picture {
    /// In base64.
    image: String,
    media_type: &'static str,
    /// Of the file, which `image` may be smaller than.
    width: u32,
    height: u32,
    #[serde(skip)]
    shown: (u32, u32),
}

/// Only those that model APIs take.
pub fn format_of(start: &[u8]) -> Option<ImageFormat> {
    use ImageFormat::{Gif, Jpeg, Png, WebP};
    image::guess_format(start).ok().filter(|format| [Png, Jpeg, Gif, WebP].contains(format))
}

impl Picture {
    /// It is decoded even if it is small, since a damaged image would fail every later request to the model.
    pub fn new(mut bytes: Vec<u8>, mut format: ImageFormat) -> ImageResult<Self> {
        let (mut reader, mut limits) =
            (ImageReader::with_format(Cursor::new(&bytes), format), Limits::default());
        limits.max_alloc = Some(MAX_DECODED);
        reader.limits(limits);
        let mut pixels = reader.decode()?;
        let (width, height) = (pixels.width(), pixels.height());
        let mut side = width.max(height).min(MAX_SIDE);
        while bytes.len() > MAX_BYTES || pixels.width().max(pixels.height()) > MAX_SIDE {
            (pixels, format) = (pixels.thumbnail(side, side), ImageFormat::Png);
            bytes.clear();
            // JPEG would turn what is transparent black.
            if pixels.color().has_alpha() {
                pixels.to_rgba8().write_to(&mut Cursor::new(&mut bytes), format)?;
            } else {
                JpegEncoder::new_with_quality(&mut bytes, 85).encode_image(&pixels.to_rgb8())?;
                format = ImageFormat::Jpeg;
            }
            side = side * 2 / 3;
        }
        let shown = (pixels.width(), pixels.height());
        Ok(Self { image: STANDARD.encode(bytes), media_type: format.to_mime_type(), width, height, shown })
    }

    pub fn describe(&self) -> String {
        let Self { width, height, shown, .. } = *self;
        let shrunk = if shown == (width, height) {
            String::new()
        } else {
            format!(", shown at {}x{}", shown.0, shown.1)
        };
        format!("[An image of {width}x{height}{shrunk}.]")
    }
}
