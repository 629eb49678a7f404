//! The tools that see and drive a desktop.

use cofferdam_api::text::clip;
use cofferdam_api::{
    DesktopAction, DesktopResult, Done, Image, Perform, Region, Result, Shot, UseDesktop, Window,
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::arguments::{Arguments, DEFAULT_MAX_OUTPUT, Scope};
use super::output::{Tell, ToolOutput};
use super::prose::count;
use crate::builder::apply;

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

impl Arguments for Screenshot {
    type Result = Done<Image>;

    async fn run(self, scope: &Scope<'_>) -> Result<ToolOutput<Self::Result>> {
        let shot = self.region.map_or(Ok(Shot::whole()), |numbers| Shot::parse_region(&numbers.join(",")))?;
        let shot = apply(apply(shot, self.scale, Shot::scale), self.max_size, Shot::max_size);
        let shot = if self.unrecorded { shot.unrecorded() } else { shot };
        let options = scope.options(self.user, None).await?;
        let taken = scope.sandbox.perform(shot.of(self.display), options, scope.call.take_streams()).await?;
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
    #[serde(flatten)]
    request: UseDesktop,
    /// A key that makes a repeat of the call harmless.
    id: Option<String>,
    /// Connect to the display as this user.
    #[schemars(extend("x-program" = true))]
    user: Option<String>,
}

impl Arguments for Desktop {
    type Result = Done<DesktopResult>;

    async fn run(self, scope: &Scope<'_>) -> Result<ToolOutput<Self::Result>> {
        let options = scope.options(self.user, self.id).await?;
        let done = scope.sandbox.perform(self.request.clone(), options, scope.call.take_streams()).await?;
        Ok(done.tell(|found| account(&self.request, found)))
    }
}

fn account(asked: &UseDesktop, found: &DesktopResult) -> String {
    let point =
        |x: Option<i32>, y: Option<i32>| x.zip(y).map(|(x, y)| format!("{x},{y}")).unwrap_or_default();
    let place = asked.x.map(|_| format!(" at {}", point(asked.x, asked.y))).unwrap_or_default();
    let text = asked.text.as_deref().unwrap_or_default();
    match asked.action {
        DesktopAction::Click => format!("Clicked{place}."),
        DesktopAction::DoubleClick => format!("Double-clicked{place}."),
        DesktopAction::Move => format!("Moved to {}.", point(asked.x, asked.y)),
        DesktopAction::Drag => format!("Dragged to {}.", point(asked.to_x, asked.to_y)),
        DesktopAction::Scroll => match asked.notches() {
            (0, down) => {
                format!("Scrolled {} by {}{place}.", if down < 0 { "up" } else { "down" }, down.abs())
            }
            (right, 0) => {
                format!("Scrolled {} by {}{place}.", if right < 0 { "left" } else { "right" }, right.abs())
            }
            (right, down) => format!("Scrolled by {right},{down}{place}."),
        },
        DesktopAction::Type => format!("Typed {}.", count(text.chars().count() as u64, "character")),
        DesktopAction::Key if asked.secret => "Pressed the keys.".into(),
        DesktopAction::Key => format!("Pressed {}.", asked.key.as_deref().unwrap_or(text)),
        DesktopAction::Windows => list(found.windows.as_deref().unwrap_or_default()),
        DesktopAction::Focus => format!("Focused window {}.", asked.window.unwrap_or_default()),
        DesktopAction::Cursor => {
            found.cursor.iter().map(|at| format!("The pointer is at {},{}.", at.x, at.y)).collect()
        }
        DesktopAction::GetClipboard => match found.clipboard.as_deref().unwrap_or_default() {
            "" => "The clipboard holds no text.".into(),
            text => format!("The clipboard holds:\n{}", clip(text, DEFAULT_MAX_OUTPUT as usize)),
        },
        DesktopAction::SetClipboard => "The clipboard holds it.".into(),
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
