//! Screenshots, and the record of them that gives coordinates their meaning.

use async_trait::async_trait;
use cofferdam_api::text::clip;
use cofferdam_api::{Error, Image, Region, Result, Screenshot, TakeScreenshot};
use cofferdam_protocol::{DesktopTask, Framing, MAX_PIXELS, Picture};

use super::exchange::Desktop;
use crate::journal::Observation;
use crate::link::violation;
use crate::operations::execute::{Call, Execute};

const MAX_SCALE: f64 = 4.0;
/// A PNG's signature, and the start of the chunk that holds its width and height.
const PNG_START: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR";

/// It may be handed to a browser or a model as a PNG of this size, so it has to claim nothing else.
fn is_as_described(Picture { view, png, .. }: &Picture) -> bool {
    let (width, height) = view.image;
    let pixels = u64::from(width) * u64::from(height);
    let start = [PNG_START, &width.to_be_bytes(), &height.to_be_bytes()].concat();
    (1..=MAX_PIXELS).contains(&pixels) && png.starts_with(&start)
}

#[async_trait]
impl Execute for TakeScreenshot {
    async fn execute(self, Call { sandbox, options, streams }: Call<'_>) -> Result<Self::Output> {
        let desktop = Desktop { display: self.display, ..Desktop::new(sandbox, options, streams) };
        let region = self.region.map(|(x, y, width, height)| ((x, y), (width, height)));
        let framing = Framing { region, scale: self.scale, max_size: self.max_size };
        if framing.scale.is_some_and(|scale| !(scale > 0.0 && scale <= MAX_SCALE))
            || framing.max_size == Some(0)
        {
            let hint = "Give a scale above 0 and up to 4, and a largest size of 1 or more.";
            return Err(Error::invalid("the screenshot's size is out of range", hint));
        }
        let (id, done) = desktop.look::<Picture>(DesktopTask::Screenshot(framing), !self.unrecorded).await?;
        if !is_as_described(&done.value) {
            return Err(violation(sandbox.name(), "its screenshot is no PNG").after(done.repairs));
        }
        if !self.unrecorded {
            let (journal, key) = (&sandbox.home().journal, sandbox.key());
            let observation = Observation { generation: done.generation, view: done.value.view };
            journal
                .observe(key, &observation, &id, &done.value.png)
                .map_err(|error| error.after(done.repairs.clone()))?;
        }
        Ok(done.map(|Picture { view, display, png }| Image {
            image: png.into(),
            screenshot: Screenshot {
                png: Vec::new(),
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
            },
        }))
    }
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
