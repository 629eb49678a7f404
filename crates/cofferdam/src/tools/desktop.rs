//! The tools that see and drive a desktop.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Told;
use super::arguments::{DEFAULT_MAX_OUTPUT, Scope, seconds};
use super::catalog::Arguments;
use super::prose::count;
use crate::builder::apply;
use crate::error::{Error, Result};
use crate::text::clip;
use crate::{Button, Done, Gesture, Point, Region, Shot, Window};

const NOTCHES: i32 = 3;

fn desktop(scope: &Scope, display: Option<String>, user: Option<String>) -> Result<crate::Desktop> {
    let desktop = apply(scope.sandbox.desktop(), display, crate::Desktop::display);
    let desktop = apply(desktop, scope.user(user)?, crate::Desktop::user);
    Ok(desktop.with_notes(scope.notes.clone()).cancel_on(scope.call.cancel.clone()))
}

/// See the sandbox's screen. The desktop tool then takes coordinates in this image, also if it is scaled or a region.
#[derive(Deserialize, JsonSchema)]
pub struct Screenshot {
    /// Only this part, as [x, y, width, height] in the screen's own pixels.
    #[schemars(with = "Option<Vec<u32>>", extend("x-kind" = "region"))]
    region: Option<Vec<String>>,
    /// Multiplies the image's size: 0.5 halves it, and 2 enlarges a small region.
    #[schemars(range(min = 0.01, max = 4))]
    scale: Option<f64>,
    /// Shrinks the image until its longer side has at most this many pixels.
    #[schemars(range(min = 1, max = 65535))]
    max_size: Option<u32>,
    /// Which display, such as :1, if there are several.
    display: Option<String>,
    /// Connect to the display as this user.
    #[schemars(extend("x-program" = true))]
    user: Option<String>,
    /// For an onlooker: it stays out of the transcript, and does not count as the last screenshot.
    #[serde(default)]
    #[schemars(extend("x-program" = true))]
    unrecorded: bool,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Image")]
pub struct Image {
    #[serde(flatten)]
    screenshot: crate::Screenshot,
    /// The PNG, in base64.
    image: String,
}

impl Arguments for Screenshot {
    type Result = Done<Image>;

    async fn run(self, scope: &Scope<'_>) -> Result<Told<Self::Result>> {
        let shot = self.region.map_or(Ok(Shot::whole()), |numbers| Shot::parse_region(&numbers.join(",")))?;
        let shot = apply(apply(shot, self.scale, Shot::scale), self.max_size, Shot::max_size);
        let shot = if self.unrecorded { shot.unrecorded() } else { shot };
        let taken = desktop(scope, self.display, self.user)?.screenshot(shot).await?;
        let taken = taken.map(|screenshot| Image { image: STANDARD.encode(&screenshot.png), screenshot });
        Ok(taken.tell(|image| caption(&image.screenshot)))
    }
}

fn caption(shot: &crate::Screenshot) -> String {
    let (Region { x, y, width, height }, screen) = (shot.region, (shot.screen_width, shot.screen_height));
    let (image, whole) = (format!("{}x{}", shot.width, shot.height), format!("{}x{}", screen.0, screen.1));
    match (width, height) == screen {
        true if image == whole => format!("The screen, {whole}."),
        true => format!("The {whole} screen, scaled to {image}. Give coordinates in this image."),
        false => format!(
            "The region {x},{y},{width},{height} of the {whole} screen, as {image}. Until the next screenshot, give \
             coordinates in this image: 0,0 is its top left."
        ),
    }
}

/// Use the mouse, keyboard, windows and clipboard of the sandbox's screen. Coordinates are those of your last
/// screenshot. Take another to see the effect.
#[derive(Deserialize, JsonSchema)]
pub struct Desktop {
    /// What to do. cursor tells where the pointer is; windows lists them, and focus raises one.
    action: Action,
    /// Where the pointer goes first; for drag, the start. Without x and y it stays where it is.
    #[schemars(range(min = -65535, max = 65535))]
    x: Option<i32>,
    /// With x.
    #[schemars(range(min = -65535, max = 65535))]
    y: Option<i32>,
    /// drag: the end.
    #[schemars(range(min = -65535, max = 65535))]
    to_x: Option<i32>,
    /// With to_x.
    #[schemars(range(min = -65535, max = 65535))]
    to_y: Option<i32>,
    /// type, set_clipboard: any text. A newline presses Enter.
    #[schemars(extend("x-kind" = "text"))]
    text: Option<String>,
    /// key: a key or chord, such as Enter or ctrl+shift+t; or several, with spaces between.
    key: Option<String>,
    /// click, drag: left (the default), right, middle, back or forward.
    button: Option<String>,
    /// click, key: how many times.
    #[schemars(range(min = 1, max = 100))]
    count: Option<u32>,
    /// scroll: which way; down by default.
    direction: Option<Direction>,
    /// scroll: notches of the wheel; 3 by default.
    #[schemars(range(min = 1, max = 100))]
    amount: Option<i32>,
    /// Keys to hold down meanwhile, such as shift or ctrl+alt.
    hold: Option<String>,
    /// Seconds that a drag takes, or that a click or key is held.
    #[schemars(range(min = 0, max = 60), extend("x-kind" = "seconds"))]
    duration: Option<f64>,
    /// focus: the window's id.
    #[schemars(range(min = 0, max = 4294967295_u32))]
    window: Option<u32>,
    /// Keep the text out of the transcript.
    #[serde(default)]
    secret: bool,
    /// Which display, such as :1, if there are several.
    display: Option<String>,
    /// A key that makes a repeat of the call harmless.
    id: Option<String>,
    /// Coordinates are the screen's own pixels, whatever the last screenshot showed.
    #[serde(default)]
    #[schemars(extend("x-program" = true))]
    absolute: bool,
    /// Connect to the display as this user.
    #[schemars(extend("x-program" = true))]
    user: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    Click,
    DoubleClick,
    Move,
    Drag,
    Scroll,
    Type,
    Key,
    Windows,
    Focus,
    Cursor,
    GetClipboard,
    SetClipboard,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Direction {
    Up,
    Down,
    Left,
    Right,
}

#[derive(Default, Serialize, JsonSchema)]
#[schemars(rename = "Desktop")]
pub struct Found {
    /// Of windows, the topmost first.
    #[serde(skip_serializing_if = "Option::is_none")]
    windows: Option<Vec<Window>>,
    /// Of cursor.
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<Point>,
    /// Of get_clipboard.
    #[serde(skip_serializing_if = "Option::is_none")]
    clipboard: Option<String>,
}

fn needed<T>(value: Option<T>, names: &str) -> Result<T> {
    value.ok_or_else(|| Error::invalid(format!("this action needs {names}"), format!("Give {names}.")))
}

impl Desktop {
    /// Also gives what to say once it is done.
    fn gesture(&self) -> Result<(Gesture, String)> {
        let at = self.x.or(self.y).map(|_| needed(self.x.zip(self.y), "both x and y")).transpose()?;
        let place = at.map(|(x, y)| format!(" at {x},{y}")).unwrap_or_default();
        let (gesture, told) = match self.action {
            Action::Move => {
                let (x, y) = needed(at, "x and y")?;
                (Gesture::move_to(x, y), format!("Moved to {x},{y}."))
            }
            Action::Drag => {
                let (x, y) = needed(self.to_x.zip(self.to_y), "to_x and to_y")?;
                (Gesture::drag_to(x, y), format!("Dragged to {x},{y}."))
            }
            Action::Scroll => {
                let amount = self.amount.unwrap_or(NOTCHES);
                let (way, right, down) = match self.direction.unwrap_or(Direction::Down) {
                    Direction::Up => ("up", 0, -amount),
                    Direction::Down => ("down", 0, amount),
                    Direction::Left => ("left", -amount, 0),
                    Direction::Right => ("right", amount, 0),
                };
                (Gesture::scroll(right, down), format!("Scrolled {way} by {amount}{place}."))
            }
            Action::Type => {
                let text = needed(self.text.as_ref(), "text")?;
                (Gesture::text(text), format!("Typed {}.", count(text.chars().count() as u64, "character")))
            }
            // Other toolsets name the keys in text.
            Action::Key => {
                let keys = needed(self.key.as_ref().or(self.text.as_ref()), "key")?;
                (Gesture::keys(keys), format!("Pressed {}.", if self.secret { "the keys" } else { keys }))
            }
            Action::DoubleClick => (Gesture::click(), format!("Double-clicked{place}.")),
            _ => (Gesture::click(), format!("Clicked{place}.")),
        };
        let button = self.button.as_deref().map(str::parse::<Button>).transpose()?;
        let count = if self.action == Action::DoubleClick { Some(2) } else { self.count };
        let gesture = apply(gesture, at, |gesture, (x, y)| gesture.at(x, y));
        let gesture = apply(apply(gesture, button, Gesture::button), count, Gesture::count);
        let gesture = apply(gesture, self.hold.as_ref(), Gesture::holding);
        Ok((apply(gesture, self.duration.map(seconds), Gesture::duration), told))
    }
}

impl Arguments for Desktop {
    type Result = Done<Found>;

    async fn run(self, scope: &Scope<'_>) -> Result<Told<Self::Result>> {
        let desktop = desktop(scope, self.display.clone(), self.user.clone())?;
        let desktop = apply(desktop, scope.key(self.id.clone())?, crate::Desktop::id);
        let desktop = if self.absolute { desktop.absolute() } else { desktop };
        let desktop = if self.secret { desktop.secret() } else { desktop };
        let mut found = Found::default();
        let done = match self.action {
            Action::Windows => desktop.windows().await?.map(|windows| list(found.windows.insert(windows))),
            Action::Cursor => desktop.cursor().await?.map(|at| {
                found.cursor = Some(at);
                format!("The pointer is at {},{}.", at.x, at.y)
            }),
            Action::GetClipboard => {
                desktop.clipboard().await?.map(|text| match found.clipboard.insert(text) {
                    text if text.is_empty() => "The clipboard holds no text.".into(),
                    text => format!("The clipboard holds:\n{}", clip(text, DEFAULT_MAX_OUTPUT as usize)),
                })
            }
            Action::SetClipboard => desktop
                .set_clipboard(needed(self.text, "text")?)
                .await?
                .map(|()| "The clipboard holds it.".into()),
            Action::Focus => {
                let window = needed(self.window, "window")?;
                desktop.focus(window).await?.map(|()| format!("Focused window {window}."))
            }
            _ => {
                let (gesture, told) = self.gesture()?;
                desktop.perform(gesture).await?.map(|()| told)
            }
        };
        Ok(done.tell(String::clone).map(|done| done.map(|_| found)))
    }
}

fn list(windows: &[Window]) -> String {
    let line = |window: &Window| {
        let Window { id, title, class, x, y, width, height, focused, visible } = window;
        let state = if *focused {
            ", focused"
        } else if *visible {
            ""
        } else {
            ", hidden"
        };
        format!("\n{id}: {title:?} ({}), {width}x{height} at {x},{y}{state}", class.escape_debug())
    };
    match windows.len() {
        0 => "No window is open.".into(),
        open => format!(
            "{}, the topmost first:{}",
            count(open as u64, "window"),
            windows.iter().map(line).collect::<String>()
        ),
    }
}
