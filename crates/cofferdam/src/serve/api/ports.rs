//! A connection to a sandbox's port, over the request's own. The server listens on nothing more.

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use cofferdam_api::Error;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use crate::serve::gate::RequestContext;
use crate::serve::reply::{Refusal, Reply};

pub async fn connect(mut context: RequestContext) -> Reply {
    let entry = context.sandbox()?;
    let port = context.parameter("port").parse::<std::num::NonZeroU16>();
    let port = port.map_err(|_| Error::invalid("that is not a port", "Give one from 1 to 65535."))?;
    let wants_tcp = context.header("upgrade")?.is_some_and(|protocol| protocol.eq_ignore_ascii_case("tcp"));
    let upgrade =
        context.head.extensions.remove::<OnUpgrade>().filter(|_| wants_tcp).ok_or_else(|| Refusal {
            status: StatusCode::UPGRADE_REQUIRED,
            error: Error::invalid(
                "this route takes over the connection",
                "Send `Connection: upgrade` and `Upgrade: tcp`. For a browser or plain HTTP, a POST to the sandbox's /previews gives a URL.",
            ),
        })?;
    context.become_stream()?;
    context.service.tasks.clone().spawn(async move {
        let carrying = async {
            let ((mut reader, mut writer), _use) =
                (tokio::io::split(TokioIo::new(upgrade.await.ok()?)), entry.begin_use().await);
            entry.sandbox.carry(&mut reader, &mut writer, port.get()).await.ok()
        };
        context.caller.endings.watching.run_until_cancelled(carrying).await;
        drop(context);
    });
    Ok((StatusCode::SWITCHING_PROTOCOLS, [(header::CONNECTION, "upgrade"), (header::UPGRADE, "tcp")])
        .into_response())
}
