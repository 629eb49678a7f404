//! Advice that each door words in its own way.

use cofferdam_protocol::hints;

/// Who reads an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Door {
    /// Someone with the command line to hand, as the library's users have.
    CommandLine,
    /// A Python program's author, who has that too.
    Python,
    /// A TypeScript program's.
    TypeScript,
    /// A client of a server's routes.
    Http,
    /// A model, which has tools.
    Tools,
}

macro_rules! hints {
    ($($variant:ident $command_line:expr $(, http $http:literal)? $(, tools $tools:literal)? $(, python $python:literal, typescript $typescript:literal)?;)*) => {
        /// Advice that names a command or an option. An error holds it as text, so that it can be stored and sent.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[expect(missing_docs, reason = "each is its own text")]
        pub enum Hint { $($variant,)* }

        impl Hint {
            const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its words at a door, unless that door has none of its own.
            pub fn at(self, door: Door) -> Option<&'static str> {
                match (self, door) {
                    $(
                        (Self::$variant, Door::CommandLine) => Some($command_line),
                        $((Self::$variant, Door::Http) => Some($http),)?
                        $((Self::$variant, Door::Tools) => Some($tools),)?
                        $(
                            (Self::$variant, Door::Python) => Some($python),
                            (Self::$variant, Door::TypeScript) => Some($typescript),
                        )?
                    )*
                    _ => None,
                }
            }
        }
    };
}

hints! {
    StartEngine "Start the engine, or raise --patience. `cofferdam doctor` shows what is wrong.",
        http "Start the engine, or raise patience. On the server, `cofferdam doctor` shows what is wrong.";
    AskDoctor "`cofferdam doctor` shows what is wrong and how to fix it.",
        http "On the server, `cofferdam doctor` shows what is wrong and how to fix it.";
    TryAgain "Try again, or raise --patience. `cofferdam stop` restarts the sandbox at the cost of its processes.",
        http "Try again, or raise patience. A POST to its /stop restarts the sandbox at the cost of its processes.";
    ListSandboxes "`cofferdam ls` lists sandboxes, and `cofferdam up` makes one.",
        http "GET /v1/sandboxes lists yours, and PUT makes one.";
    StartAgain "`cofferdam up` starts it again.", http "A PUT of the sandbox starts it again.";
    Unpause "`cofferdam up` unpauses it.", http "A PUT of the sandbox unpauses it.";
    MakeAgain "`cofferdam up` makes it again.", http "A PUT of the sandbox makes it again.";
    MakeWorkspace "`cofferdam up` makes the sandbox again, with a new workspace.",
        http "A PUT of the sandbox makes it again, with a new workspace.";
    MendCrash "Mend what kills it (a service, the memory limit), then run `cofferdam up`.",
        http "Mend what kills it (a service, the memory limit), then PUT the sandbox.";
    MendSetup "Mend the script, or raise --start-timeout if it only needs longer.",
        http "Mend the script, or raise start_timeout if it only needs longer.";
    RaiseStartTimeout "Raise --start-timeout.", http "Raise start_timeout.";
    BringBack "`cofferdam up` brings it back; if that fails, `cofferdam stop` and try again.",
        http "A PUT of the sandbox brings it back; if that fails, POST to its /stop and try again.";
    Recreate "Pass --recreate, and repeat every option that should stay: the new ones replace all the old. The workspace is kept.",
        http "Add \"recreate\": true, and repeat every option that should stay: the new ones replace all the old. The workspace is kept.",
        python "Pass recreate=True, and repeat every option that should stay: the new ones replace all the old. The workspace is kept.",
        typescript "Pass recreate: true, and repeat every option that should stay: the new ones replace all the old. The workspace is kept.";
    UseUpdate "`cofferdam update` changes these, and ends no process.", http "A PATCH of the sandbox changes these, and ends no process.",
        python "Sandbox.update changes these, and ends no process.",
        typescript "Sandbox.update changes these, and ends no process.";
    GiveToken "Set COFFERDAM_TOKEN to a token of this server. The operator makes tokens with `cofferdam token new`.",
        http "Send the header `Authorization: Bearer TOKEN`. The operator makes tokens with `cofferdam token new`.";
    ListOptions "`cofferdam help up` lists them.", http "GET /openapi.json lists them.";
    MakeCwd "Pass --mkdir to create it.", http "Add \"mkdir\": true to create it.", tools "Pass mkdir: true to create it.",
        python "Pass mkdir=True to create it.",
        typescript "Pass mkdir: true to create it.";
    ListJobs "`cofferdam jobs` lists jobs.", http "A GET of the sandbox's /jobs lists jobs.", tools "job with action list lists jobs.",
        python "Sandbox.jobs lists jobs.",
        typescript "Sandbox.jobs lists jobs.";
    WaitForJob "`cofferdam wait` gives its result.",
        http "A POST to /job/wait gives its result.", tools "job with action wait gives its result.",
        python "Job.wait gives its result.",
        typescript "Job.wait gives its result.";
    ReadOutput "Read it with `cofferdam output`, or run it with -t.",
        http "Read it with a POST to /job/wait, or run it with \"tty\": true.",
        tools "Read it with action output, or run it with tty: true.",
        python "Read it with Job.output, or run it with tty=True.",
        typescript "Read it with Job.output, or run it with tty: true.";
    KeepInputOpen "Start it with -d and -i, or with -t, to keep its input open.",
        http "Start it with \"interactive\": true to keep its input open.",
        tools "Start it with interactive: true, or with tty: true, to keep its input open.",
        python "Start it with interactive=True, or with tty=True, to keep its input open.",
        typescript "Start it with interactive: true, or with tty: true, to keep its input open.";
    ChangeMode "Change the path's mode or owner, or choose another user with -u.",
        http "Change the path's mode or owner, or give another user.",
        tools "Change the path's mode or owner, or choose another user.",
        python "Change the path's mode or owner, or pass another user.",
        typescript "Change the path's mode or owner, or pass another user.";
    ListWorkspace "A relative path starts at the workspace; `cofferdam files` lists it.",
        http "A relative path starts at the workspace; a POST to /files/list lists it.",
        tools "A relative path starts at the workspace; list_files lists it.",
        python "A relative path starts at the workspace; Sandbox.list_files lists it.",
        typescript "A relative path starts at the workspace; Sandbox.listFiles lists it.";
    ListFolder "Name a file; `cofferdam files` lists what the folder holds.",
        http "Name a file; a POST to /files/list lists what the folder holds.",
        tools "Name a file; list_files lists what the folder holds.",
        python "Name a file; Sandbox.list_files lists what the folder holds.",
        typescript "Name a file; Sandbox.listFiles lists what the folder holds.";
    LowerMaxOutput "Lower --max-output, and stream the output instead.",
        http "Lower max_output, and stream the output instead.", tools "Lower max_output.",
        python "Lower max_output, and use Sandbox.stream instead.",
        typescript "Lower max_output, and use Sandbox.stream instead.";
    GiveArgv "Scripts need an interpreter. Give the program after -- instead of -c, or choose another --interpreter.",
        http "Scripts need an interpreter. Give the program as argv instead of command, or choose another interpreter.",
        tools "Scripts need an interpreter. Give the program as argv instead of command.",
        python "Scripts need an interpreter. Give the program as a list, or choose another interpreter.",
        typescript "Scripts need an interpreter. Give the program as an array, or choose another interpreter.";

    ListSnapshots "`cofferdam snapshots` lists them.",
        http "GET /v1/snapshots lists them.",
        tools "snapshot with list: true lists them.",
        python "Sandbox.snapshots lists a sandbox's.",
        typescript "Sandbox.snapshots lists a sandbox's.";
    TakeSnapshotFirst "Take one with `cofferdam snapshot`, or make the sandbox with --track.",
        http "Take one with a POST to /snapshots, or make the sandbox with \"track\": true.",
        tools "Take one with the snapshot tool before you change files.",
        python "Take one with Sandbox.snapshot, or make the sandbox with track=True.",
        typescript "Take one with Sandbox.snapshot, or make the sandbox with track: true.";
    FreeSnapshots "Delete snapshots with `cofferdam snapshots --rm`, or remove sandboxes that have some.",
        http "DELETE some from /v1/snapshots, or remove sandboxes that have some.",
        python "Delete snapshots with Sandbox.remove_snapshot, or remove sandboxes that have some.",
        typescript "Delete snapshots with Sandbox.removeSnapshot, or remove sandboxes that have some.";
    MergeByHand "Merge each by hand, put the result in the sandbox too with `cofferdam cp`, and apply again. Or leave them out with --exclude.",
        http "Merge each by hand, PUT the result in the sandbox too, and apply again. Or leave them out with exclude.",
        python "Merge each by hand, upload the result to the sandbox too, and apply again. Or leave them out with exclude=.",
        typescript "Merge each by hand, upload the result to the sandbox too, and apply again. Or leave them out with exclude.";
    TrackFirst "Make the sandbox with --track. Without it, you can only restore a snapshot.",
        http "Make the sandbox with \"track\": true. Without it, you can only restore a snapshot.",
        tools "Take a snapshot before you change files, and restore it to go back.",
        python "Make the sandbox with track=True. Without it, you can only restore a snapshot.",
        typescript "Make the sandbox with track: true. Without it, you can only restore a snapshot.";
    RestoreAnyway "To lose those changes too, restore that snapshot.",
        tools "They may be the user's. Take your own changes back by editing the files.";
    NarrowDiff "Leave files out with --exclude or --gitignore, or ask for --stat.",
        http "Leave files out with exclude or gitignore, or ask for less detail.",
        tools "Leave files out with exclude, or pass stat: true.",
        python "Leave files out with exclude= or gitignore=True, or pass stat=True.",
        typescript "Leave files out with exclude or gitignore: true, or pass stat: true.";
    // The guest gives these, in the command line's words.
    ReadRange hints::READ_RANGE,
        http "Read a range of it, or raise max_bytes.", tools "Read fewer lines, or use a command.",
        python "Read a range of it, or pass a higher max_bytes.",
        typescript "Read a range of it, or pass a higher max_bytes.";
    EscapePattern hints::ESCAPE_PATTERN,
        http "Escape its special characters, or add \"fixed_strings\": true. For look-around, run `grep -P`.",
        tools "Escape its special characters, or pass fixed_strings: true. For look-around, run `grep -P`.",
        python "Escape its special characters, or pass fixed_strings=True. For look-around, run `grep -P`.",
        typescript "Escape its special characters, or pass fixed_strings: true. For look-around, run `grep -P`.";
    LeaveOutUser hints::LEAVE_OUT_USER,
        http "Leave out user, or give an image, for a container.", tools "Leave out user, or use a container (--image).",
        python "Leave out user, or pass an image, for a container.",
        typescript "Leave out user, or pass an image, for a container.";
    GiveScript hints::GIVE_SCRIPT,
        http "To run a shell script, give it as command.", tools "To run a shell script, pass it as command.",
        python "To run a shell script, pass it as a string and not as a list.",
        typescript "To run a shell script, pass it as a string and not as an array.";
}

impl Hint {
    /// The hint with which `text` ends, in the words of any door, and the particulars that come before it.
    pub fn ending(text: &str) -> Option<(&str, Self)> {
        let doors = [Door::CommandLine, Door::Python, Door::TypeScript, Door::Http, Door::Tools];
        Self::ALL
            .iter()
            .find_map(|hint| Some((doors.iter().find_map(|door| text.strip_suffix(hint.at(*door)?))?, *hint)))
    }

    /// In the command line's words.
    pub fn text(self) -> &'static str {
        self.at(Door::CommandLine).unwrap_or_default()
    }
}

impl AsRef<str> for Hint {
    fn as_ref(&self) -> &str {
        self.text()
    }
}
