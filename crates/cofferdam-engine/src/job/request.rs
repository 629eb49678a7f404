//! From a command or a file call to what the guest is sent and what the journal is told.

use std::sync::Arc;
use std::time::Duration;

use cofferdam_api::text::{clip, digest};
use cofferdam_api::units::millis;
use cofferdam_api::{
    CallKind, CallOptions, Called, Code, Command, Error, Hint, Notifier, Result, Streams, max_output,
};
use cofferdam_protocol::{
    DesktopCall, DesktopTask, Failure, FileCall, Launch, Program, Restart, Role, ShellCall, Start, below_home,
};

use cofferdam_protocol::snapshot::SnapshotCall;

use crate::journal::{CallRecord, Keying, TRANSCRIPT_OUTPUT};
use crate::link::Link;
use crate::record::Record;

/// How much of a command's text the transcript keeps.
const MAX_SHOWN: usize = 64 << 10;
/// For a file call that moves no content. One that does may take any time, while it moves.
const FILE_CALL_TIMEOUT: Duration = Duration::from_secs(5 * 60);

const TERMINAL_ENV: &[(&str, &str)] = &[("TERM", "xterm-256color")];
/// With no person there, a pager would wait for ever.
const NO_PAGERS: &[(&str, &str)] =
    &[("PAGER", "cat"), ("GIT_PAGER", "cat"), ("MANPAGER", "cat"), ("SYSTEMD_PAGER", "cat")];

/// A link to a guest that is ready, and the record that says so.
#[derive(Clone)]
pub struct Connection {
    pub link: Arc<Link>,
    pub record: Arc<Record>,
}

pub struct Request {
    pub called: Called,
    pub keying: Keying,
    pub fingerprint: String,
    pub role: Role,
    pub timeout: Option<Duration>,
    pub max_output: u64,
    pub collapses_redraws: bool,
    /// Whether stdin is open, and whether it stays so after the caller's own input.
    pub open_stdin: bool,
    pub keeps_stdin: bool,
    pub wait: Option<Duration>,
    pub detaches: bool,
    /// Whether its input is all there, and the call may return before the command has read it.
    pub input_ahead: bool,
    /// Whether the call returns when the command waits on its terminal for input that this caller will not give.
    pub leaves_for_input: bool,
    pub is_connection: bool,
    pub is_recorded: bool,
    /// How long it goes on once its link has broken, if not twice the patience.
    pub hold: Option<Duration>,
    /// Of input to a desktop: the generation that the caller has seen. It is sent to no other.
    pub observed_generation: Option<u64>,
    pub restart: Option<Restart>,
    launch: Launch,
    /// The interpreter, where the command is a script.
    interpreter: Option<String>,
}

pub fn changes_files(call: &FileCall) -> bool {
    use FileCall::*;
    !matches!(call, Read { .. } | Stat { .. } | Download { .. } | List(_) | Grep { .. })
}

fn describe(call: &FileCall) -> String {
    match call {
        FileCall::Read { path, .. } => format!("read {path}"),
        FileCall::Write { path } => format!("write {path}"),
        FileCall::Patch { path } | FileCall::Replace { path, .. } => format!("edit {path}"),
        FileCall::Stat { path } => format!("stat {path}"),
        FileCall::MakeFolder { path } => format!("mkdir {path}"),
        FileCall::Rename { from, to } => format!("rename {from} {to}"),
        FileCall::Remove { path, recursive } => {
            format!("remove {}{path}", if *recursive { "-r " } else { "" })
        }
        FileCall::Download { path, .. } => format!("download {path}"),
        FileCall::Upload { path, name: None } => format!("upload to {path}"),
        FileCall::Upload { path, name: Some(name) } => {
            format!("upload {} to {path}", String::from_utf8_lossy(name))
        }
        FileCall::List(search) => format!("files {}", search.path),
        FileCall::Grep { search, pattern, .. } => format!("grep {pattern:?} {}", search.path),
    }
}

impl Request {
    /// How long a caller waits, and how it reads, are no part of what runs, so the fingerprint leaves them out. It
    /// leaves out how the guest starts a script too, so that ids stay good whatever the default shell is.
    fn new(
        mut launch: Launch,
        options: &CallOptions,
        shown: &str,
        input: Option<String>,
        record: &Record,
    ) -> Self {
        launch.user =
            options.user.clone().map(|user| if user == "host" { crate::backend::caller().0 } else { user });
        let cwd = record.path(launch.cwd.as_deref().unwrap_or_default());
        let stored_cwd = below_home(&cwd).map_or_else(|| cwd.clone(), |_| record.path(&format!("./{cwd}")));
        let identity =
            Launch { cwd: Some(stored_cwd), make_cwd: false, script: None, merge: None, ..launch.clone() };
        let identity =
            Launch { terminal: launch.terminal.and(Some((0, 0))), default_env: Vec::new(), ..identity };
        // The sandbox's id is a salt, which hides the environment's values.
        let identity = cofferdam_protocol::to_bytes(&(&record.id, identity, input));
        Self {
            keying: Keying::of(options),
            called: Called {
                id: options.id.clone().unwrap_or_else(|| ulid::Ulid::generate().to_string()),
                kind: match &launch.program {
                    Some(Program::File(_) | Program::Connect(_)) => CallKind::File,
                    Some(Program::Desktop(_)) => CallKind::Desktop,
                    _ => CallKind::Command,
                },
                tty: launch.terminal.is_some(),
                shell: match &launch.program {
                    Some(Program::InShell(call)) => Some(call.name.clone()),
                    _ => None,
                },
                command: clip(shown, MAX_SHOWN),
                cwd,
                user: launch.user.clone().unwrap_or_else(|| record.layout.user.clone()),
                env_names: launch.env.iter().map(|(name, _)| name.clone()).collect(),
                labels: options.label.clone(),
                message: options.message.clone(),
            },
            fingerprint: digest(&identity)[..32].into(),
            role: Role::Command,
            timeout: None,
            max_output: TRANSCRIPT_OUTPUT,
            collapses_redraws: false,
            open_stdin: false,
            keeps_stdin: false,
            wait: None,
            detaches: false,
            input_ahead: false,
            leaves_for_input: false,
            is_connection: false,
            is_recorded: !options.passive,
            hold: None,
            observed_generation: None,
            restart: None,
            launch,
            interpreter: None,
        }
    }

    pub fn for_command(command: &Command, record: &Record, streams: &Streams) -> Result<Self> {
        let words = command.argv.iter().flatten();
        let (argv, shown) = match &command.command {
            Some(script) => (record.spec.script_argv(script), script.clone()),
            None => (
                words.clone().cloned().collect(),
                shlex::try_join(words.map(String::as_str)).unwrap_or_default(),
            ),
        };
        let (interpreter, terminal) =
            (argv.first().cloned().filter(|_| command.command.is_some()), command.terminal());
        let program = match command.in_shell.clone() {
            Some(name) => Program::InShell(ShellCall {
                name,
                shells: super::shell::candidates(&record.spec)?,
                script: shown.clone(),
            }),
            None => Program::Argv(argv),
        };
        let person = streams.sizes.as_ref().map(|sizes| *sizes.borrow());
        let may_have_terminal = terminal.is_some() || command.in_shell.is_some();
        let defaults = TERMINAL_ENV
            .iter()
            .chain(NO_PAGERS.iter().filter(|_| person.is_none()))
            .filter(|_| may_have_terminal);
        let is_script = interpreter.is_some() && command.in_shell.is_none();
        let launch = Launch {
            program: Some(program),
            script: super::shell::script_options(&record.spec).filter(|_| is_script),
            merge: command.merge.then_some(true),
            cwd: command.cwd.clone(),
            make_cwd: command.mkdir,
            env: command.env.clone().into_iter().collect(),
            user: None,
            terminal: terminal.map(|size| person.unwrap_or(size)),
            default_env: defaults.map(|(name, value)| (name.to_string(), value.to_string())).collect(),
        };
        let has_stdin = streams.stdin.is_some();
        let input = command.input.as_ref().map(|input| digest(&input.0)).or(command.input_sha256.clone());
        let input_ahead = input.is_some() && (command.detach || command.wait.is_some());
        let request = Self::new(launch, &command.options, &shown, input, record);
        Ok(Self {
            timeout: command.effective_timeout(),
            max_output: max_output(command.max_output)?,
            collapses_redraws: command.collapse_redraws,
            open_stdin: has_stdin || command.interactive,
            keeps_stdin: command.interactive,
            wait: command.wait,
            input_ahead,
            detaches: command.detach && command.wait.is_none(),
            leaves_for_input: terminal.is_some() && person.is_none(),
            interpreter,
            ..request
        })
    }

    /// Connections are many, and change nothing by themselves, so they stay out of the journal.
    pub fn for_connection(port: u16, record: &Record) -> Self {
        let launch = Launch { program: Some(Program::Connect(port)), ..Launch::default() };
        let request = Self::new(launch, &CallOptions::default(), "", None, record);
        Self {
            role: Role::Transfer,
            open_stdin: true,
            max_output: 0,
            is_connection: true,
            is_recorded: false,
            ..request
        }
    }

    /// It changes nothing that a repeat could do twice, so it stays out of the journal.
    pub fn for_snapshot(call: SnapshotCall, as_root: bool, record: &Record) -> Self {
        let launch = Launch { program: Some(Program::Snapshot(call)), ..Launch::default() };
        let options = CallOptions { user: as_root.then(|| "0".into()), ..CallOptions::default() };
        Self {
            role: Role::Transfer,
            open_stdin: true,
            is_recorded: false,
            ..Self::new(launch, &options, "", None, record)
        }
    }

    /// Whether `--track` looks at what it has done.
    pub fn may_change_files(&self) -> bool {
        match &self.launch.program {
            Some(Program::File(call)) => changes_files(call),
            program => matches!(program, Some(Program::Argv(_) | Program::InShell(_))),
        }
    }

    pub fn for_files(call: FileCall, options: &CallOptions, input: Option<String>, record: &Record) -> Self {
        use FileCall::*;
        let moves_content = matches!(call, Read { .. } | Write { .. } | Download { .. } | Upload { .. });
        let (shown, open_stdin) = (describe(&call), changes_files(&call));
        let launch = Launch { program: Some(Program::File(call)), ..Launch::default() };
        Self {
            role: Role::Transfer,
            timeout: (!moves_content).then_some(FILE_CALL_TIMEOUT),
            open_stdin,
            ..Self::new(launch, options, &shown, input, record)
        }
    }

    pub fn for_desktop(call: DesktopCall, options: &CallOptions, shown: &str, record: &Record) -> Self {
        // What holds the clipboard's text has to outlive the call.
        let role = if matches!(call.task, Some(DesktopTask::SetClipboard(_))) {
            Role::Service
        } else {
            Role::Transfer
        };
        // A repeat is the same call, whatever has been seen since.
        let asked = Program::Desktop(DesktopCall { seen: None, patience_ms: 0, ..call.clone() }.into());
        let launch = Launch { program: Some(asked), ..Launch::default() };
        let mut request = Self::new(launch, options, shown, None, record);
        request.launch.program = Some(Program::Desktop(call.into()));
        Self { role, ..request }
    }

    /// A guest that the first release started passes over what it does not know, and would do something else.
    pub fn check_for_first_guest(&self, notifier: &Notifier) -> Result<()> {
        let misreads = match self.launch.program.clone() {
            Some(Program::File(FileCall::Remove { path, .. })) if path.ends_with('/') => true,
            Some(Program::File(FileCall::Grep { context: Some(_), .. })) => true,
            Some(Program::File(mut call)) => call.paths_mut().iter().any(|path| below_home(path).is_some()),
            _ => self.launch.cwd.as_deref().and_then(below_home).is_some(),
        };
        if self.launch.merge.is_some() {
            notifier.say("the running guest is too old to merge the streams; stopping the sandbox renews it");
        }
        if misreads { Err(Error::from_failure(Failure::guest_too_old())) } else { Ok(()) }
    }

    pub fn id(&self) -> &str {
        &self.called.id
    }

    pub fn call(&self, connection: &Connection) -> CallRecord {
        CallRecord {
            called: self.called.clone(),
            keying: self.keying,
            writer: None,
            fingerprint: self.fingerprint.clone(),
            boot: connection.link.hello.boot,
            ticket: connection.link.guest_clock(),
            generation: connection.record.generation,
            max_output: self.max_output,
            timeout_ms: self.timeout.map(millis),
        }
    }

    /// The job stream fills in the start-by time of each copy that it sends.
    pub fn start(&self, call: &CallRecord) -> Start {
        Start {
            boot: call.boot,
            ticket: call.ticket,
            start_by: 0,
            launch: self.launch.clone(),
            timeout_ms: self.timeout.map(millis),
            open_stdin: self.open_stdin,
            role: self.role,
            restart: self.restart,
        }
    }

    pub fn explain(&self, error: Error) -> Error {
        match (&self.interpreter, error.code()) {
            (Some(interpreter), Code::ProgramNotFound) => {
                error.with_cause(format_args!("scripts need {interpreter}")).with_hint(Hint::GiveArgv)
            }
            _ => error,
        }
    }
}
