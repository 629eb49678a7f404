//! From a command to what the guest is sent and what the journal is told.

use std::time::Duration;

use cofferdam_guest::protocol::{Launch, Program, Start};

use crate::command::{Command, Text};
use crate::journal::{Call, Described};
use crate::record::Record;
use crate::supervisor::Connection;
use crate::text::{clip, digest};
use crate::units::millis;

/// How much of a command's text the transcript keeps.
const MAX_DESCRIBED: usize = 64 << 10;

pub struct Request {
    pub id: String,
    pub keyed: bool,
    pub launch: Launch,
    pub timeout: Option<Duration>,
    pub open_stdin: bool,
    pub max_output: u64,
    pub fingerprint: String,
    pub described: Described,
    /// The interpreter, where the command is a script.
    pub interpreter: Option<String>,
}

impl Request {
    pub fn for_command(command: &Command, record: &Record, has_stdin: bool) -> Self {
        let (argv, shown) = match &command.text {
            Text::Script(script) => (record.spec.script_argv(script), script.clone()),
            Text::Argv(argv) => {
                (argv.clone(), shlex::try_join(argv.iter().map(String::as_str)).unwrap_or_default())
            }
        };
        let interpreter = argv.first().cloned().filter(|_| matches!(command.text, Text::Script(_)));
        let user =
            command.user.clone().map(|user| if user == "host" { crate::backend::caller().0 } else { user });
        let described = Described {
            command: clip(&shown, MAX_DESCRIBED),
            cwd: record.path(command.cwd.as_deref().unwrap_or_default()),
            user: user.clone().unwrap_or_else(|| record.layout.user.clone()),
            env_names: command.env.keys().cloned().collect(),
            ..Described::default()
        };
        // How long a caller waits, and how much it reads, are no part of what runs. The salt hides the values.
        let identity =
            (&record.id, &argv, &described.cwd, &command.env, &user, command.input.as_deref().map(digest));
        let fingerprint = digest(&serde_json::to_vec(&identity).unwrap_or_default())[..32].into();
        let launch = Launch {
            program: Some(Program::Argv(argv)),
            cwd: command.cwd.clone(),
            make_cwd: command.mkdir,
            env: command.env.clone().into_iter().collect(),
            user,
        };
        Self {
            id: command.id.clone().unwrap_or_else(|| ulid::Ulid::generate().to_string()),
            keyed: command.id.is_some(),
            launch,
            timeout: command.effective_timeout(),
            open_stdin: has_stdin || command.open_stdin,
            max_output: command.max_output,
            fingerprint,
            described,
            interpreter,
        }
    }

    pub fn call(&self, connection: &Connection) -> Call {
        Call {
            id: self.id.clone(),
            keyed: self.keyed,
            fingerprint: self.fingerprint.clone(),
            boot: connection.link.hello.boot,
            ticket: connection.link.guest_clock(),
            generation: connection.record.generation,
            max_output: self.max_output,
            described: self.described.clone(),
        }
    }

    /// The follower fills in the start-by time of each copy that it sends.
    pub fn start(&self, call: &Call) -> Start {
        Start {
            boot: call.boot,
            ticket: call.ticket,
            start_by: 0,
            launch: self.launch.clone(),
            timeout_ms: self.timeout.map(millis),
            open_stdin: self.open_stdin,
            service: self.id.starts_with('@') && self.timeout.is_none(),
        }
    }

    pub fn explain(&self, error: crate::Error) -> crate::Error {
        match (&self.interpreter, error.code()) {
            (Some(interpreter), crate::Code::ProgramNotFound) => error.with_hint(format!(
                "Scripts need {interpreter}, which this sandbox lacks. Give the program after -- instead of -c, or \
                 choose another --interpreter."
            )),
            _ => error,
        }
    }
}
