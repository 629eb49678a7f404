//! Controls and input for a call under way.

use cofferdam_api::http::{InputPiece, InputTaken, MAX_INPUT};
use cofferdam_api::{Empty, Error, Result, typed};

use crate::serve::gate::RequestContext;
use crate::serve::reply::{self, Refusal, Reply};

fn number(context: &RequestContext) -> Result<u64> {
    context
        .parameter("call")
        .parse()
        .map_err(|_| Error::invalid("that is no call's number", "Give the attachment's."))
}

pub async fn steer(mut context: RequestContext) -> Reply {
    let control = typed(context.fields().await?)?;
    context.caller.tenant.controls.steer(number(&context)?, control)?;
    Ok(reply::json(&Empty {}))
}

pub async fn feed(mut context: RequestContext) -> Reply {
    let (InputPiece { offset }, piece) = (context.query()?, context.bytes().await?);
    if piece.len() > MAX_INPUT {
        return Err(Refusal::too_large("the piece is larger than 256 KiB".into(), "Send smaller ones."));
    }
    let open = context.caller.tenant.controls.feed(number(&context)?, offset, piece.into()).await?;
    Ok(reply::json(&InputTaken { open }))
}
