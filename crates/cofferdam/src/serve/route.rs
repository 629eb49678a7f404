//! What a route is, for both the router and the API's description.

use cofferdam_api::Flow;
use schemars::{Schema, SchemaGenerator};

use super::gate::Handler;

pub type Describe = fn(&mut SchemaGenerator) -> Schema;

#[derive(Clone, Copy)]
pub enum Content {
    Nothing,
    Json(Describe),
    /// Of each tool in turn.
    Tool,
    /// As MCP has it, for errors too.
    Mcp,
    Other(&'static str),
}

pub struct Route {
    pub method: &'static str,
    pub path: &'static str,
    pub id: &'static str,
    pub summary: &'static str,
    pub query: Option<Describe>,
    /// The names of the options that it takes beside its own fields.
    pub options: &'static [&'static str],
    pub flow: Flow,
    pub takes: Content,
    pub gives: Content,
    pub handler: Handler,
}
