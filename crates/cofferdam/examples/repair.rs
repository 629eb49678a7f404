//! Stops a sandbox under its user, and shows the repair and that a keyed command runs only once.

use cofferdam::{Command, Home, Spec, Streams};

#[tokio::main(flavor = "current_thread")]
async fn main() -> cofferdam::Result<()> {
    let sandbox = Home::open()?.create(Spec::local()).await?;
    let pay = Command::script("echo paid >> ledger").id("payment-1");
    sandbox.exec(pay.clone()).await?;
    sandbox.stop().await?;
    sandbox.exec(pay).await?;

    let mut ledger = Vec::new();
    let receipt =
        sandbox.exec_with(Command::argv(["cat", "ledger"]), Streams::new().stdout(&mut ledger)).await?;
    assert_eq!(ledger, b"paid\n");
    for repair in &receipt.repairs {
        println!("{repair}");
    }
    sandbox.remove().await
}
