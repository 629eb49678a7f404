//! Screenshots, and the record of them that gives coordinates their meaning.

use cofferdam_protocol::{DesktopTask, Framing, MAX_PIXELS, Picture};
use serde::Serialize;

use super::Desktop;
use crate::error::{Error, Result};
use crate::files::Done;
use crate::journal::Observation;
use crate::supervisor::explain;
use crate::text::clip;

const MAX_SCALE: f64 = 4.0;
/// A PNG's signature, and the start of the chunk that holds its width and height.
const PNG_START: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR";

/// What a screenshot is to show.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Shot {
    framing: Framing,
    is_unrecorded: bool,
}

impl Shot {
    /// The whole screen.
    pub fn whole() -> Self {
        Self::default()
    }

    /// A part of the screen, in the screen's own pixels.
    pub fn region(x: i32, y: i32, width: u32, height: u32) -> Self {
        let framing = Framing { region: Some(((x, y), (width, height))), ..Framing::default() };
        Self { framing, ..Self::default() }
    }

    /// Multiplies the image's width and height by up to 4.
    pub fn scale(self, factor: f64) -> Self {
        Self { framing: Framing { scale: Some(factor), ..self.framing }, ..self }
    }

    /// Shrinks the image until its longer side has no more than `pixels`.
    pub fn max_size(self, pixels: u32) -> Self {
        Self { framing: Framing { max_size: Some(pixels), ..self.framing }, ..self }
    }

    /// For an onlooker: it stays out of the transcript, and does not count as the last screenshot.
    pub fn unrecorded(self) -> Self {
        Self { is_unrecorded: true, ..self }
    }

    /// Reads `X,Y,WIDTH,HEIGHT`.
    #[cfg(feature = "cli")]
    pub(crate) fn parse_region(text: &str) -> Result<Self> {
        let numbers: Option<Vec<u16>> = text.split(',').map(|number| number.trim().parse().ok()).collect();
        match numbers.as_deref() {
            Some(&[x, y, width, height]) => Ok(Self::region(x.into(), y.into(), width.into(), height.into())),
            _ => Err(Error::invalid(
                format!("{:?} is not a region", clip(text, 100)),
                "Give four whole numbers, none negative: x, y, width, height.",
            )),
        }
    }
}

/// A part of the screen, in the screen's own pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Region {
    /// Of its left edge.
    pub x: i32,
    /// Of its top edge.
    pub y: i32,
    /// Its width.
    pub width: u32,
    /// Its height.
    pub height: u32,
}

/// An image of the screen, without the pointer.
#[derive(Clone, Serialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Screenshot {
    /// The image.
    #[serde(skip)]
    pub png: Vec<u8>,
    /// The call's id, under which the transcript keeps the image.
    pub id: String,
    /// The image's width.
    pub width: u32,
    /// The image's height.
    pub height: u32,
    /// What it shows.
    pub region: Region,
    /// The whole screen's width.
    pub screen_width: u32,
    /// The whole screen's height.
    pub screen_height: u32,
    /// The display's name.
    pub display: String,
}

impl std::fmt::Debug for Screenshot {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { id, width, height, region, .. } = self;
        write!(formatter, "Screenshot {id}: {width}x{height} of {region:?}")
    }
}

/// It may be handed to a browser or a model as a PNG of this size, so it has to claim nothing else.
fn is_as_described(Picture { view, png, .. }: &Picture) -> bool {
    let (width, height) = view.image;
    let pixels = u64::from(width) * u64::from(height);
    let start = [PNG_START, &width.to_be_bytes(), &height.to_be_bytes()].concat();
    (1..=MAX_PIXELS).contains(&pixels) && png.starts_with(&start)
}

impl Desktop {
    /// Takes a screenshot. Later calls' coordinates are this image's.
    pub async fn screenshot(&self, shot: Shot) -> Result<Done<Screenshot>> {
        let Shot { framing, is_unrecorded } = shot;
        if framing.scale.is_some_and(|scale| !(scale > 0.0 && scale <= MAX_SCALE))
            || framing.max_size == Some(0)
        {
            let hint = "Give a scale above 0 and up to 4, and a largest size of 1 or more.";
            return Err(Error::invalid("the screenshot's size is out of range", hint));
        }
        let (id, done) = self.look::<Picture>(DesktopTask::Screenshot(framing), !is_unrecorded).await?;
        if !is_as_described(&done.value) {
            return Err(
                explain::violation(self.sandbox.name(), "its screenshot is no PNG").after(done.repairs)
            );
        }
        if !is_unrecorded {
            let (journal, key) = (&self.sandbox.home().journal, self.sandbox.key());
            let observation = Observation { generation: done.generation, view: done.value.view };
            journal
                .observe(key, &observation, &id, &done.value.png)
                .map_err(|error| error.after(done.repairs.clone()))?;
        }
        Ok(done.map(|Picture { view, display, png }| Screenshot {
            png: png.into(),
            id,
            width: view.image.0,
            height: view.image.1,
            region: Region {
                x: view.origin.0,
                y: view.origin.1,
                width: view.region.0,
                height: view.region.1,
            },
            screen_width: view.screen.0,
            screen_height: view.screen.1,
            display: clip(&display, 100),
        }))
    }
}

pub(super) fn describe(framing: &Framing) -> String {
    let region = framing.region.map(|((x, y), (width, height))| format!(" of {x},{y},{width},{height}"));
    format!("screenshot{}", region.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use cofferdam_protocol::View;

    use super::*;

    #[test]
    fn only_a_png_of_the_stated_size_is_passed_on() {
        let picture = |size, png: Vec<u8>| Picture {
            view: View::whole(0, size),
            display: ":0".into(),
            png: png.into(),
        };
        let png = |width: u32, height: u32| [PNG_START, &width.to_be_bytes(), &height.to_be_bytes()].concat();
        assert!(is_as_described(&picture((3, 2), png(3, 2))));
        assert!(!is_as_described(&picture((3, 2), png(30_000, 2))));
        assert!(!is_as_described(&picture((3, 2), b"<svg/>".into())));
        assert!(!is_as_described(&picture((60_000, 60_000), png(60_000, 60_000))));
    }
}
