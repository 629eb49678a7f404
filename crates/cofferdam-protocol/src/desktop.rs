//! Desktop calls. One that is refused fails before it starts, so its id stays free. One that looks writes its
//! finding to stdout, as one CBOR value. Stderr says what was done, for the transcript.

use minicbor::bytes::ByteVec;
use minicbor::{Decode, Encode};

pub const MAX_CLIPBOARD: usize = 1 << 20;
pub const MAX_DISPLAYS: usize = 16;
pub const MAX_WINDOWS: usize = 200;
/// Of a window's title or class, in bytes.
pub const MAX_TITLE: usize = 400;
/// An 8K screen.
pub const MAX_PIXELS: u64 = 7_680 * 4_320;
pub const MAX_PNG: usize = 64 << 20;

pub type Point = (i32, i32);
/// Width and height.
pub type Extent = (u32, u32);

/// What a call that looks can find.
pub trait Finding: for<'b> Decode<'b, ()> {}

impl<T: for<'b> Decode<'b, ()>> Finding for T {}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct DesktopCall {
    /// `None` for a guest that does not know it.
    #[n(0)]
    pub task: Option<DesktopTask>,
    /// In place of `DISPLAY`.
    #[n(1)]
    pub display: Option<String>,
    /// Whether coordinates are the screen's own, whatever was seen.
    #[n(2)]
    pub absolute: bool,
    /// The caller's last screenshot.
    #[n(3)]
    pub seen: Option<View>,
    /// How long the host waits for the call to start.
    #[n(4)]
    pub patience_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum DesktopTask {
    /// Finds `Vec<FoundDisplay>`.
    #[n(0)]
    Displays,
    /// Finds a `Picture`.
    #[n(1)]
    Screenshot(#[n(0)] Framing),
    /// Finds `Vec<FoundWindow>`.
    #[n(2)]
    Windows,
    /// Finds a `Point`.
    #[n(3)]
    Cursor,
    /// Finds a `String`.
    #[n(4)]
    GetClipboard,
    #[n(5)]
    SetClipboard(#[n(0)] String),
    #[n(6)]
    Focus(#[n(0)] u32),
    #[n(7)]
    Gesture(#[n(0)] Gesture),
}

impl DesktopTask {
    /// Whether it acts on what the caller believes to be on the screen.
    pub fn is_input(&self) -> bool {
        matches!(self, Self::Focus(_) | Self::Gesture(_))
    }

    pub fn changes(&self) -> bool {
        self.is_input() || matches!(self, Self::SetClipboard(_))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Encode, Decode)]
pub struct Framing {
    #[n(0)]
    pub region: Option<(Point, Extent)>,
    #[n(1)]
    pub scale: Option<f64>,
    /// Of the image's longer side.
    #[n(2)]
    pub max_size: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Gesture {
    #[n(0)]
    pub motion: Motion,
    /// Where the pointer goes first.
    #[n(1)]
    pub at: Option<Point>,
    /// A chord that is held throughout.
    #[n(2)]
    pub holding: Option<String>,
    #[n(3)]
    pub button: u8,
    /// How often a click or the chords are repeated.
    #[n(4)]
    pub count: u32,
    /// How long each press, or the drag, lasts.
    #[n(5)]
    pub duration_ms: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum Motion {
    #[n(0)]
    Move,
    #[n(1)]
    Click,
    #[n(2)]
    DragTo(#[n(0)] Point),
    /// Notches of the wheel, to the right and down.
    #[n(3)]
    Scroll(#[n(0)] Point),
    #[n(4)]
    Type(#[n(0)] String),
    /// Chords, with spaces between them.
    #[n(5)]
    Keys(#[n(0)] String),
}

/// What a screenshot showed, which gives its coordinates their meaning.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct View {
    /// Tells one run of an X server from every other.
    #[n(0)]
    pub server: u32,
    #[n(1)]
    pub screen: Extent,
    #[n(2)]
    pub origin: Point,
    #[n(3)]
    pub region: Extent,
    #[n(4)]
    pub image: Extent,
}

/// The pixel under the middle of pixel `at`, where a length of `from` becomes one of `to`.
fn rescale(at: i64, from: u32, to: u32) -> i32 {
    ((at as f64 + 0.5) * f64::from(to) / f64::from(from)).floor() as i32
}

impl View {
    pub fn whole(server: u32, screen: Extent) -> Self {
        Self { server, screen, origin: (0, 0), region: screen, image: screen }
    }

    /// `None` for a point outside the image.
    pub fn to_screen(&self, (x, y): Point) -> Option<Point> {
        let axis = |at: i32, image, region, origin: i32| {
            u32::try_from(at).ok().filter(|at| *at < image)?;
            origin.checked_add(rescale(at.into(), image, region))
        };
        axis(x, self.image.0, self.region.0, self.origin.0).zip(axis(
            y,
            self.image.1,
            self.region.1,
            self.origin.1,
        ))
    }

    pub fn to_image(&self, (x, y): Point) -> Point {
        (
            rescale(i64::from(x) - i64::from(self.origin.0), self.region.0, self.image.0),
            rescale(i64::from(y) - i64::from(self.origin.1), self.region.1, self.image.1),
        )
    }
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Picture {
    #[n(0)]
    pub view: View,
    #[n(1)]
    pub display: String,
    #[n(2)]
    pub png: ByteVec,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct FoundDisplay {
    #[n(0)]
    pub name: String,
    /// `None` if its server is silent.
    #[n(1)]
    pub size: Option<Extent>,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct FoundWindow {
    #[n(0)]
    pub id: u32,
    #[n(1)]
    pub title: String,
    #[n(2)]
    pub class: String,
    #[n(3)]
    pub corner: Point,
    #[n(4)]
    pub size: Extent,
    #[n(5)]
    pub focused: bool,
    #[n(6)]
    pub visible: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pixel_of_an_image_maps_into_its_region_and_back() {
        for (region, image) in [(1280, 1280), (1280, 640), (1279, 333), (7, 1), (1, 1)] {
            let (region, image) = ((region, region), (image, image));
            let view = View { origin: (40, 9), region, image, ..View::whole(0, (2000, 2000)) };
            for at in 0..image.0 as i32 {
                let (x, y) = view.to_screen((at, at)).unwrap();
                assert!((40..40 + region.0 as i32).contains(&x) && y == x - 31);
                assert_eq!(view.to_image((x, y)), (at, at));
            }
            for outside in [(-1, 0), (0, image.1 as i32), (i32::MAX, 0), (0, i32::MIN)] {
                assert_eq!(view.to_screen(outside), None);
            }
        }
    }
}
