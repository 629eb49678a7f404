//! Makes the images that `scripts/machine` takes along, and prints their paths.

use cofferdam_lab::Image;

fn main() {
    for image in [Image::BusyBox, Image::NonRoot, Image::NoShell, Image::Debian, Image::Platforms] {
        println!("{}", image.archive().display());
    }
}
