//! Options that several commands share.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Args, FromArgMatches};
use cofferdam_api::spec::{self, Kind, OPTIONS};
use cofferdam_api::{CallOptions, Command, Error, Result, Spec, units};

use crate::builder::apply;

#[derive(Args)]
pub struct CommandOptions {
    /// Run this script: in bash where the sandbox has it, else in sh
    #[arg(short = 'c', value_name = "SCRIPT", allow_hyphen_values = true)]
    #[arg(required_unless_present = "argv", conflicts_with = "argv")]
    script: Option<String>,
    /// A program and its arguments, run with no shell; put -- before them
    #[arg(trailing_var_arg = true)]
    argv: Vec<String>,
    /// Start here; a relative path starts at the workspace, and ~ is the user's home
    #[arg(short = 'w', long, value_name = "DIR")]
    cwd: Option<String>,
    /// Make that directory if it is missing
    #[arg(long)]
    mkdir: bool,
    /// Pass stdin to the command
    #[arg(short, long)]
    pub interactive: bool,
    /// Run it on a terminal, which merges stderr into stdout
    #[arg(short, long)]
    pub tty: bool,
    /// That terminal's size, where it does not follow yours [default: 120x40]
    #[arg(long, value_name = "COLUMNSxROWS", requires = "tty")]
    size: Option<String>,
    /// Give it one pipe for stdout and stderr, so that their order is kept
    #[arg(long)]
    merge: bool,
    /// Run it in a lasting shell, which keeps its directory and variables
    #[arg(long, value_name = "NAME")]
    in_shell: Option<String>,
    /// Return as soon as it has started, and print its id
    #[arg(short, long)]
    pub detach: bool,
    /// End its whole process tree after this long, or `none` [default: 20m; none with -d or -t]
    #[arg(long, value_name = "DURATION", allow_negative_numbers = true)]
    timeout: Option<String>,
    /// Return after this long, and let it go on
    #[arg(long, value_name = "DURATION", allow_negative_numbers = true)]
    pub wait: Option<String>,
    /// The same key gives the first run's result, from any process; stdin is not compared
    #[arg(long, value_name = "KEY")]
    pub id: Option<String>,
    /// How much of each stream's head and tail a receipt keeps [default: 1m]
    #[arg(long, value_name = "SIZE", allow_negative_numbers = true)]
    max_output: Option<String>,
}

#[derive(Args)]
pub struct NoteOptions {
    /// Label the call in the transcript
    #[arg(short, long, value_name = "KEY[=VALUE]")]
    label: Vec<String>,
    /// Commentary for the transcript
    #[arg(long, value_name = "TEXT")]
    message: Option<String>,
}

impl NoteOptions {
    pub fn notes(&self) -> Result<CallOptions> {
        Ok(CallOptions {
            label: self.label.iter().map(|text| spec::label(text)).collect::<Result<_>>()?,
            message: self.message.clone(),
            ..CallOptions::default()
        })
    }
}

/// Parses an option's value, naming the option in the error.
pub fn value<T>(
    option: &str,
    text: Option<&str>,
    parse: impl FnOnce(&str) -> Result<T>,
) -> Result<Option<T>> {
    text.map(parse).transpose().map_err(|error| error.at(format_args!("--{option}")))
}

fn terminal_size(text: &str) -> Result<(u16, u16)> {
    let size =
        text.split_once(['x', 'X']).and_then(|(columns, rows)| columns.parse().ok().zip(rows.parse().ok()));
    size.ok_or_else(|| Error::invalid(format!("{text:?} is not a terminal's size"), "Write it as 120x40."))
}

impl CommandOptions {
    pub fn command(&self, env: &[String], user: Option<&str>) -> Result<Command> {
        let mut command = self.script.as_ref().map_or_else(|| Command::argv(&self.argv), Command::script);
        for text in env {
            let variable = value("env", Some(text), spec::variable)?.flatten();
            command = apply(command, variable, |command, (name, value)| command.env(name, value));
        }
        command = apply(command, user, Command::user);
        command = apply(command, self.cwd.as_ref(), Command::cwd);
        command = apply(command, self.id.as_ref(), Command::id);
        command = apply(command, value("timeout", self.timeout.as_deref(), units::limit)?, Command::timeout);
        command = apply(command, value("wait", self.wait.as_deref(), units::duration)?, Command::wait);
        command = apply(
            command,
            value("max-output", self.max_output.as_deref(), units::size)?,
            Command::max_output,
        );
        command = apply(command, self.in_shell.as_ref(), Command::in_shell);
        let size = value("size", self.size.as_deref(), terminal_size)?;
        (command.tty, command.size) = (self.tty, size);
        (command.mkdir, command.detach, command.merge) = (self.mkdir, self.detach, self.merge);
        // On a terminal, only -i passes the end of stdin on.
        command.interactive = if self.detach { self.interactive } else { self.tty && !self.interactive };
        command.options.check().and(command.check()).map(|()| command)
    }
}

/// The sandbox options as typed. Their table is the library's.
pub struct SandboxOptions {
    file: Option<PathBuf>,
    settings: Vec<(&'static str, String)>,
}

impl SandboxOptions {
    /// The command line adds to the file, and wins over it.
    pub fn spec(&self) -> Result<Spec> {
        let base = self.file.as_ref().map_or_else(|| Ok(Spec::local()), Spec::from_file)?;
        self.settings.iter().try_fold(base, |spec, (option, value)| spec.with(option, value))
    }
}

impl Args for SandboxOptions {
    fn augment_args(command: clap::Command) -> clap::Command {
        let file =
            Arg::new("file").short('f').long("file").value_name("FILE").help("Read these options from TOML");
        let options = OPTIONS.iter().map(|option| {
            let argument = Arg::new(option.name).long(option.name).short(option.short).help(option.help);
            match option.kind {
                Kind::Switch => argument.action(ArgAction::SetTrue),
                Kind::One(value) => {
                    argument.value_name(value).overrides_with(option.name).allow_negative_numbers(true)
                }
                Kind::Optional(value, usual) => argument
                    .value_name(value)
                    .overrides_with(option.name)
                    .num_args(0..=1)
                    .default_missing_value(usual),
                Kind::Many(value) => argument.value_name(value).action(ArgAction::Append),
            }
        });
        let all = [file.value_parser(clap::value_parser!(PathBuf))].into_iter().chain(options);
        command.args(all.map(|argument| argument.help_heading("Sandbox options")))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for SandboxOptions {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut settings = Vec::new();
        for option in OPTIONS {
            let values: Vec<String> = match option.kind {
                Kind::Switch => matches.get_flag(option.name).then(|| "true".into()).into_iter().collect(),
                _ => matches.get_many(option.name).into_iter().flatten().cloned().collect(),
            };
            settings.extend(values.into_iter().map(|value| (option.name, value)));
        }
        Ok(Self { file: matches.get_one("file").cloned(), settings })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|parsed| *self = parsed)
    }
}
