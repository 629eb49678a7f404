//! Holds a private Docker daemon with the test images until stdin closes, for tests in other languages.
//!
//! It prints one line of JSON: the daemon's `host` and its `images`, or what is `missing` for one.

use cofferdam_lab::{Docker, DockerOptions, Image, missing_for_docker};
use serde_json::json;

fn main() -> std::io::Result<()> {
    if let Some(cause) = missing_for_docker() {
        println!("{}", json!({"missing": cause}));
        return Ok(());
    }
    let docker = Docker::start(DockerOptions::default());
    let images = [Image::BusyBox, Image::NonRoot, Image::Debian].map(|image| docker.image(image));
    println!("{}", json!({"host": docker.host(), "images": images}));
    std::io::copy(&mut std::io::stdin(), &mut std::io::sink()).map(drop)
}
