//! Controls and input for a call under way.

use cofferdam_api::http::{InputPiece, InputTaken, MAX_INPUT};
use cofferdam_api::{Empty, Error, Result, typed};

use crate::serve::gate::RequestContext;
use crate::serve::reply::{self, Refusal, Reply};

fn number(asked: &RequestContext) -> Result<u64> {
    asked
        .parameter("call")
        .parse()
        .map_err(|_| Error::invalid("that is no call's number", "Give the attachment's."))
}

pub async fn steer(mut asked: RequestContext) -> Reply {
    let control = typed(asked.fields().await?)?;
    asked.caller.tenant.controls.steer(number(&asked)?, control)?;
    Ok(reply::json(&Empty {}))
}

pub async fn feed(mut asked: RequestContext) -> Reply {
    let (InputPiece { offset }, piece) = (asked.query()?, asked.bytes().await?);
    if piece.len() > MAX_INPUT {
        return Err(Refusal::too_large("the piece is larger than 256 KiB".into(), "Send smaller ones."));
    }
    let open = asked.caller.tenant.controls.feed(number(&asked)?, offset, piece.into()).await?;
    Ok(reply::json(&InputTaken { open }))
}
