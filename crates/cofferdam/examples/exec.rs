//! Runs commands in a sandbox made for this program: local, or of the image given as the argument.

use std::time::Duration;

use cofferdam::{Command, Home, Outcome, Spec};

#[tokio::main(flavor = "current_thread")]
async fn main() -> cofferdam::Result<()> {
    let spec = std::env::args().nth(1).map_or_else(Spec::local, Spec::image);
    let sandbox = Home::open()?.create(spec).await?;

    let sorted = sandbox.exec(Command::argv(["sort"]).input("pear\napple\n")).await?;
    assert_eq!(sorted.stdout.text(), "apple\npear\n");

    let slow = sandbox.exec(Command::script("sleep 60").timeout(Duration::from_millis(100))).await?;
    assert_eq!(slow.outcome, Outcome::TimedOut);

    println!("{} ran two commands", sandbox.name());
    sandbox.remove().await
}
