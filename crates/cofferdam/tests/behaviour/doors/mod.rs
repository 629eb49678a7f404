//! The doors for agents.

pub mod desktop;
mod lines;
mod pentagi;
mod tools;

use serde_json::{Value, json};

use crate::process::Running;
use crate::world::{BOX, World};

pub const MODULES: &[&[crate::Case]] = &[desktop::CASES, lines::CASES, pentagi::CASES, tools::CASES];

/// A `cofferdam call` process.
pub struct Agent(pub Running);

impl Agent {
    pub fn on_new_sandbox(world: &World) -> Self {
        world.up(&[]);
        Self(world.spawn(&["call", BOX]))
    }

    pub fn send(&mut self, request: Value) {
        self.0.write(format!("{request}\n").as_bytes());
    }

    #[track_caller]
    pub fn receive(&mut self) -> Value {
        serde_json::from_str(&self.0.line()).unwrap()
    }

    #[track_caller]
    fn answer(&mut self, tool: &str, arguments: Value, is_ok: bool) -> Value {
        self.send(json!({"id": "next", "tool": tool, "args": arguments}));
        let answer = self.receive();
        assert_eq!((&answer["id"], &answer["ok"]), (&json!("next"), &json!(is_ok)), "{answer}");
        answer
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.answer(tool, arguments, true)["result"].take()
    }

    #[track_caller]
    pub fn text(&mut self, tool: &str, arguments: Value) -> String {
        self.call(tool, arguments)["text"].as_str().unwrap().into()
    }

    /// The text of its error, which must have this code.
    #[track_caller]
    pub fn error(&mut self, tool: &str, arguments: Value, code: &str) -> String {
        let answer = self.answer(tool, arguments, false);
        assert_eq!(answer["error"]["code"], code, "{answer}");
        answer["error"]["text"].as_str().unwrap().into()
    }
}
