//! `screenshot`.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use clap::Args;
use cofferdam_api::{Code, Error, Result};

use super::console::written;
use super::context::Context;
use super::options::{NoteOptions, value};
use crate::builder::apply;
use crate::{Desktop, Shot};

#[derive(Args)]
pub struct ScreenshotOptions {
    /// The sandbox's name
    name: String,
    /// Where to write the PNG; - for stdout
    file: PathBuf,
    /// Only this part, in the screen's own pixels
    #[arg(long, value_name = "X,Y,WIDTH,HEIGHT")]
    region: Option<String>,
    /// Multiply the image's size by this, up to 4
    #[arg(long, value_name = "FACTOR")]
    scale: Option<f64>,
    /// Shrink the image until its longer side has at most this many pixels
    #[arg(long, value_name = "PIXELS")]
    max_size: Option<u32>,
    /// Which display [default: the sandbox's DISPLAY, or its first X server]
    #[arg(long, value_name = ":N")]
    display: Option<String>,
    /// Connect to the display as this user
    #[arg(short, long, value_name = "USER[:GROUP]")]
    user: Option<String>,
    /// Only look on: keep it out of the transcript, and leave an agent's coordinates as they are
    #[arg(long)]
    unrecorded: bool,
    #[command(flatten)]
    notes: NoteOptions,
}

pub async fn screenshot(context: &Context, options: ScreenshotOptions) -> Result<u8> {
    let to_stdout = options.file.as_os_str() == "-";
    if to_stdout && (context.console.json || std::io::stdout().is_terminal()) {
        return Err(Error::invalid("a PNG cannot go to a terminal or beside JSON", "Name a file."));
    }
    let shot = value("region", options.region.as_deref(), Shot::parse_region)?.unwrap_or_default();
    let shot = apply(apply(shot, options.scale, Shot::scale), options.max_size, Shot::max_size);
    let shot = if options.unrecorded { shot.unrecorded() } else { shot };
    let desktop = context.home()?.sandbox(&options.name)?.desktop_with(options.notes.notes()?);
    let desktop = apply(apply(desktop, options.display, Desktop::display), options.user, Desktop::user);
    let work = async {
        let taken = desktop.screenshot(shot).await?;
        if to_stdout {
            written(std::io::stdout().write_all(&taken.value.png).and_then(|()| std::io::stdout().flush()));
        } else {
            save(&options.file, &taken.value.png).map_err(|error| error.after(taken.repairs.clone()))?;
        }
        context.report(&taken, &taken.repairs, || {});
        Ok(0)
    };
    context.until_interrupted(work).await
}

pub fn save(path: &std::path::Path, png: &[u8]) -> Result<()> {
    let written =
        path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| std::fs::write(path, png));
    written.map_err(|error| {
        Error::new(Code::IoError, format!("could not write {}", path.display())).with_cause(error)
    })
}
