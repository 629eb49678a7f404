//! A call under way.

use std::sync::Arc;

use cofferdam_api::{Door, Error};
use serde_json::{Map, Value};
use tokio::sync::mpsc;

use super::event::{Caller, Event};
use super::exit::Duty;
use super::handles::Handles;
use super::operations::{self, Arguments};
use crate::CancellationToken;

const QUEUED_EVENTS: usize = 16;

/// What a package asks for.
pub struct Request {
    pub operation: String,
    /// A JSON object.
    pub fields: Vec<u8>,
    /// A command's input, a file's content or a path of this machine.
    pub payload: Option<Vec<u8>>,
    pub door: Door,
    /// Whether a call that has an id goes on after the exit, for a later program to pick up.
    pub leaves_keyed: bool,
}

/// The package's side of a call. Dropping it cancels the call.
pub struct Call {
    pub events: mpsc::Receiver<Event>,
    /// The last event still comes, once the call has ended.
    pub cancel: CancellationToken,
}

impl Drop for Call {
    fn drop(&mut self) {
        self.cancel.cancel();
    }
}

impl Call {
    /// Also gives the work, to be spawned.
    pub fn begin(
        handles: Arc<Handles>,
        request: Request,
    ) -> (Self, impl Future<Output = ()> + Send + 'static) {
        let ((sender, events), cancel) = (mpsc::channel(QUEUED_EVENTS), CancellationToken::new());
        let caller =
            Caller { events: sender.clone(), cancel: cancel.clone(), leave: CancellationToken::new() };
        let (mut duty, Request { operation, fields, payload, door, leaves_keyed }) = (Duty::new(), request);
        let performing = async move {
            let fields: Map<String, Value> = serde_json::from_slice(&fields).map_err(|_| {
                Error::invalid(
                    "an argument is neither valid Unicode nor a finite number",
                    "Pass binary data as input or in a file, and no number for no limit.",
                )
            })?;
            let is_left = leaves_keyed && fields.get("id").is_some_and(Value::is_string);
            let at_exit = if is_left { caller.leave.clone() } else { caller.cancel.clone() };
            let (events, arguments) = (caller.events.clone(), Arguments { fields, payload, caller });
            let mut work =
                Box::pin(Caller::scope(events, operations::perform(&operation, &handles, arguments)));
            tokio::select! {
                outcome = &mut work => return outcome,
                () = duty.exit_begins() => at_exit.cancel(),
            }
            work.await
        };
        let work = async move {
            let last = performing.await.unwrap_or_else(|error| Event::error(error, door));
            let _ = sender.send(last).await;
        };
        (Self { events, cancel }, work)
    }
}
