//! The command line. It only translates: arguments to library calls, and their results to text or JSON.

mod agents;
mod arguments;
mod commands;
mod console;
mod context;
mod desktop;
mod files;
mod interrupt;
mod jobs;
mod log;
mod options;
mod sandboxes;
#[cfg(feature = "serve")]
mod serve;
mod sink;
mod snapshots;
mod terminal;

use std::ffi::OsString;

use clap::{CommandFactory, Parser};
use cofferdam_api::{CallOptions, Code, Error, Result, units};

use self::arguments::{Action, Arguments};
use self::console::Console;
use self::context::Context;
use self::interrupt::Interrupt;
use self::options::value;
use crate::builder::apply;

/// As the main thread has. A debug build keeps several copies of a call's future on it.
const STACK: usize = 8 << 20;

/// Runs the program, and gives its exit status.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    run(arguments.into_iter().collect())
}

/// Not generic, so that the whole program is compiled once, here, and not again by each caller.
fn run(arguments: Vec<OsString>) -> u8 {
    cofferdam_engine::serve_as_gateway_if_asked();
    #[cfg(not(target_os = "linux"))]
    std::env::current_exe()
        .into_iter()
        .for_each(|program| cofferdam_engine::start_gateways_with(vec![program.into()]));
    let parsed = match Arguments::try_parse_from(&arguments) {
        Ok(parsed) => parsed,
        Err(error) => return refuse(&error, &arguments),
    };
    cofferdam_protocol::memory::keep_freed();
    let console = Console { json: parsed.json };
    let mut builder = match parsed.action {
        #[cfg(feature = "serve")]
        Action::Serve(serve::ServeAction::Serve { .. } | serve::ServeAction::Console { .. }) => {
            tokio::runtime::Builder::new_multi_thread()
        }
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let result = builder.thread_stack_size(STACK).enable_all().build().map(|runtime| {
        let result = runtime.block_on(async {
            let result = perform(parsed, console).await;
            // Lets the link's last words out.
            tokio::task::yield_now().await;
            result
        });
        // A thread may still be blocked reading stdin.
        runtime.shutdown_background();
        result
    });
    let no_runtime = |error| Err(Error::new(Code::LimitExceeded, "could not start").with_cause(error));
    console::final_status(result.unwrap_or_else(no_runtime).unwrap_or_else(|error| console.error(&error)))
}

fn refuse(error: &clap::Error, arguments: &[OsString]) -> u8 {
    let wants_json =
        arguments.iter().take_while(|argument| *argument != "--").any(|argument| argument == "--json");
    if !error.use_stderr() || !wants_json {
        let _ = error.print();
        return error.exit_code() as u8;
    }
    let text = error.to_string();
    let (message, hint) = text.trim_start_matches("error: ").split_once("\n\n").unwrap_or((&text, ""));
    let one_line = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    Console { json: true }.error(&Error::invalid(one_line(message), one_line(hint)))
}

async fn perform(arguments: Arguments, console: Console) -> Result<u8> {
    let patience = value("patience", arguments.patience.as_deref(), units::limit)?;
    let typed = arguments.url.map(|url| (url, true));
    let context = Context {
        console,
        interrupt: Interrupt::default(),
        patience: patience.map(|limit| limit.unwrap_or(units::LONGEST)),
        url: typed
            .or_else(|| Some((std::env::var("COFFERDAM_URL").ok()?, false)))
            .filter(|(url, _)| !url.trim().is_empty()),
    };
    match arguments.action {
        Action::Run { sandbox, command } => commands::run(&context, sandbox.spec()?, &command).await,
        Action::Exec { name, env, user, repair, notes, command: options } => {
            let mut command = options.command(&env, user.as_deref())?;
            command.options =
                CallOptions { id: command.options.id, user: command.options.user, ..notes.notes()? };
            let repair = value("repair", repair.as_deref(), str::parse)?;
            let sandbox = apply(context.home()?.sandbox(&name)?, repair, crate::Sandbox::with_repair);
            commands::exec(&context, &sandbox, command, &options).await
        }
        Action::Up { name, recreate, sandbox } => {
            sandboxes::up(&context, &name, sandbox.spec()?, recreate).await
        }
        Action::Ls { label } => sandboxes::list(&context, &label).await,
        Action::Status { name } => sandboxes::status(&context, &name).await,
        Action::Plan { sandbox } => sandboxes::plan(&context, sandbox.spec()?).await,
        Action::Update(options) => sandboxes::update(&context, options).await,
        Action::Stop { name } => sandboxes::stop(&context, &name).await,
        Action::Rm { names, label } => sandboxes::remove(&context, names, &label).await,
        Action::Gc { keep } => {
            sandboxes::gc(&context, value("keep", keep.as_deref(), units::duration)?).await
        }
        Action::Job(action) => jobs::perform(&context, action).await,
        Action::File(action) => files::perform(&context, action).await,
        Action::Snapshot(action) => snapshots::perform(&context, action).await,
        Action::Agent(action) => agents::perform(&context, action).await,
        Action::Screenshot(options) => desktop::screenshot(&context, options).await,
        Action::Log(options) => log::show(&context, options).await,
        #[cfg(feature = "serve")]
        Action::Serve(action) => serve::perform(context, action).await,
        #[cfg(target_os = "linux")]
        Action::InstallApparmor => {
            context.refuse_url("install-apparmor")?;
            let installed = cofferdam_engine::install_apparmor_profile()?;
            console.report(&installed, |paths| format!("installed {}", paths.join(" and ")));
            Ok(0)
        }
        Action::Bindings => {
            context.interrupt.catch_signals();
            let served = crate::bindings::pipe::serve(&context.interrupt.token).await;
            served.map(|()| 0).map_err(|error| {
                Error::invalid("stdin and stdout are not sockets", "Only the TypeScript package runs this.")
                    .with_cause(error)
            })
        }
        Action::Doctor => sandboxes::doctor(&context).await,
        Action::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "cofferdam", &mut script);
            console.print(String::from_utf8_lossy(&script).trim_end());
            Ok(0)
        }
    }
}
