//! TCP to the sandbox's loopback, over the link. Each connection is a job, so it outlives a broken link.

use async_trait::async_trait;
use cofferdam_api::{Code, CreatePreview, Error, Preview, Receipt, Result, Streams};
use tokio::io::{AsyncRead, AsyncWrite};

use super::execute::{Call, Execute};
use crate::call::{self, Sandbox};
use crate::job::Request;
use crate::support::boxed;

impl Sandbox {
    /// Joins a connection to `port` on the sandbox's loopback, until both ends are done.
    #[boxed]
    pub async fn carry(
        &self,
        reader: &mut (dyn AsyncRead + Send + Unpin),
        writer: &mut (dyn AsyncWrite + Send + Unpin),
        port: u16,
    ) -> Result<Receipt> {
        let streams = Streams::new().stdin(reader).stdout(writer);
        let result = call::run(self, &Request::for_connection(port, &self.record()), streams).await;
        let repairs = result.as_ref().map_or_else(Error::repairs, |receipt| &receipt.repairs);
        repairs.iter().for_each(|repair| self.home().notifier.say(repair.to_string()));
        result
    }
}

#[async_trait]
impl Execute for CreatePreview {
    async fn execute(self, _: Call<'_>) -> Result<Preview> {
        let error =
            Error::new(Code::Unsupported, "a preview's URL is a server's, and this sandbox is on no server");
        Err(error.with_hint("`cofferdam forward` leads a port of this machine to the sandbox's."))
    }
}
