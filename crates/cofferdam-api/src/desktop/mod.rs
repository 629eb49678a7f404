//! Calls on a sandbox's X11 desktop.

mod builders;
mod requests;
mod results;

pub use self::builders::{Button, Gesture, Shot};
pub use self::requests::{DesktopAction, Direction, TakeScreenshot, UseDesktop};
pub use self::results::{DesktopResult, Display, Image, Point, Region, Screenshot, Window};
