//! Holds a private Docker daemon with the test images until stdin closes, for tests in other languages.
//!
//! With the argument `26`, it is Docker 26. It prints one line of JSON: the daemon's `host` and its `images`, or what is
//! `missing` for one.

use cofferdam_lab::{Docker, DockerOptions, Engine, Image, missing_for_engine};
use serde_json::json;

fn main() -> std::io::Result<()> {
    let engine = if std::env::args().any(|word| word == "26") { Engine::Docker26 } else { Engine::Docker };
    if let Some(cause) = missing_for_engine(engine) {
        println!("{}", json!({"missing": cause}));
        return Ok(());
    }
    let docker = Docker::start_engine(engine, DockerOptions::default());
    let images = [Image::BusyBox, Image::NonRoot, Image::Debian].map(|image| docker.image(image));
    println!("{}", json!({"host": docker.host(), "images": images}));
    std::io::copy(&mut std::io::stdin(), &mut std::io::sink()).map(drop)
}
