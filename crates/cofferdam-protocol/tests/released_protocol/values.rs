//! What each recorded line means. A field that is added is `None` here, and gets a new sample of its own.
//!
//! Fields of one type have different values where they can, so that an exchange of their numbers shows.

use cofferdam_protocol::*;

use crate::samples::Form::{Bare, Frame};
use crate::samples::Samples;

fn text(text: &str) -> String {
    text.into()
}

fn some(text: &str) -> Option<String> {
    Some(text.into())
}

fn pairs(name: &str, value: &str) -> Vec<(String, String)> {
    vec![(name.into(), value.into())]
}

fn opening(open: Open) -> ToGuest {
    ToGuest::Open { channel: 7, open: open.into() }
}

fn start(program: Program) -> Start {
    let launch = Launch { program: Some(program), ..Launch::default() };
    Start {
        boot: 1,
        ticket: 2,
        start_by: 3,
        launch,
        timeout_ms: None,
        open_stdin: false,
        restart: None,
        role: Role::Command,
    }
}

fn starting(start: Start) -> ToGuest {
    opening(Open { start: Some(start), ..Open::default() })
}

fn running(program: Program) -> ToGuest {
    starting(start(program))
}

fn full_open() -> Open {
    let launch = Launch {
        program: Some(Program::Argv(vec![text("echo"), text("é")])),
        cwd: some("/cwd"),
        make_cwd: true,
        env: pairs("A", "b"),
        user: some("me:us"),
        terminal: Some((80, 24)),
        default_env: pairs("TERM", "xterm"),
        script: None,
        merge: None,
    };
    let start =
        Start { boot: u64::MAX, launch, timeout_ms: Some(4), open_stdin: true, ..start(Program::Connect(1)) };
    Open {
        job: text("job"),
        start: Some(start),
        caller: 5,
        from: Some([6, 1 << 40]),
        hold_ms: 8,
        until: Until::AllEnd,
        port: Some(9),
        for_input: true,
        is_person: false,
        signal: Some(Signalling::Only(10)),
        input_ahead: None,
        is_passive: None,
        is_proxy: None,
    }
}

pub fn to_guest(samples: &mut Samples) {
    let order = |order| ToGuest::Order { channel: 7, order };
    let ask = |question| ToGuest::Ask { channel: 7, question: Some(question) };
    samples.kinds(
        Frame,
        |message| message,
        &[
            ToGuest::Ping,
            opening(full_open()),
            order(Order::Cancel),
            ask(Question::Living),
            ToGuest::Tunnel { is_direct: true },
        ],
    );
    samples.kinds(
        Frame,
        |until| opening(Open { until, ..Open::default() }),
        &[Until::MainEnds, Until::AllEnd, Until::Now],
    );
    samples.kinds(
        Frame,
        |signal| opening(Open { signal: Some(signal), ..Open::default() }),
        &[Signalling::Cancel, Signalling::EndWith(2), Signalling::Only(10)],
    );
    samples.kinds(
        Frame,
        |role| starting(Start { role, ..start(Program::Connect(1)) }),
        &[Role::Command, Role::Service, Role::Transfer],
    );
    let launch = Launch {
        script: Some(ScriptOptions { prefers_bash: true }),
        merge: Some(false),
        ..Launch::default()
    };
    samples.add("Launch.script", Frame, starting(Start { launch, ..start(Program::Connect(1)) }));
    let restart = Some(Restart { after_success: true, at_most: Some(3) });
    samples.add("Start.restart", Frame, starting(Start { restart, ..start(Program::Connect(1)) }));
    let shells = vec![vec![text("bash"), text("-i")], vec![text("sh")]];
    let seen = Some(view());
    let desktop = DesktopCall { display: some(":7"), absolute: true, seen, ..desktop(DesktopTask::Cursor) };
    samples.kinds(
        Frame,
        running,
        &[
            Program::Argv(vec![text("true")]),
            Program::File(FileCall::Stat { path: text("/a") }),
            Program::InShell(ShellCall { name: text("main"), shells, script: text("cd /") }),
            Program::Connect(8_080),
            Program::Desktop(desktop.into()),
            Program::Snapshot(snapshot::SnapshotCall {
                places: vec![snapshot::Place { name: text("workspace"), path: text("/w") }],
                task: snapshot::Task::Capture { holds: true, is_shared: false },
            }),
        ],
    );
    samples.kinds(
        Frame,
        order,
        &[
            Order::Consumed { offsets: [1, 2] },
            Order::Input { writer: 1, offset: 2, end: true },
            Order::Cancel,
            Order::Close { collected: true, away: None },
            Order::Resize((80, 24)),
        ],
    );
    samples.kinds(
        Frame,
        ask,
        &[
            Question::Uncollected,
            Question::Living,
            Question::Screen { job: text("job") },
            Question::Platform,
            Question::Keep,
            Question::SetLimits { idle_ms: Some(1), ttl_ms: Some(2) },
        ],
    );
}

fn event(event: Event) -> ToHost {
    ToHost::Event { channel: 7, event }
}

fn ending(status: Status) -> Ending {
    Ending { status, duration_us: 1, lengths: [2, 3], left_running: 4, ended_shell: Some(true), order: None }
}

fn failure(reason: Reason) -> Failure {
    Failure {
        reason: Some(reason),
        message: text("what"),
        hint: some("do"),
        cause: some("why"),
        changed: None,
    }
}

pub fn to_host(samples: &mut Samples) {
    let screen = Screen { text: text("$ "), size: (80, 24), cursor: (2, 0), application_keys: true };
    let hello = Hello {
        version: 1,
        boot: 2,
        clock_us: 3,
        predecessor: some("died"),
        is_root: true,
        has_uncollected: false,
        edition: None,
    };
    samples.add("Hello.edition", Frame, ToHost::Hello(Hello { edition: Some(4), ..hello.clone() }));
    samples.add(
        "Ending.order",
        Frame,
        event(Event::Ended(Ending { order: Some(vec![[5, 6]]), ..ending(Status::Unknown) })),
    );
    samples.add("Failure.changed", Frame, event(Event::Failed(failure(Reason::Io).after("one"))));
    samples.kinds(
        Frame,
        |message| message,
        &[
            ToHost::Hello(hello),
            ToHost::Pong { clock_us: 1 },
            event(Event::Started { elapsed_us: 1, new_shell: None }),
            ToHost::Relay { guest_listens: true },
        ],
    );
    samples.kinds(
        Frame,
        event,
        &[
            Event::Started { elapsed_us: 1, new_shell: Some(Status::Exited(2)) },
            Event::Output { stream: 1, offset: 2 },
            Event::InputTaken { offset: 1, closed: true },
            Event::Ended(Ending { ended_shell: None, ..ending(Status::Exited(0)) }),
            Event::Failed(Failure::new(Reason::Io, "what")),
            Event::Refused(Refusal::Unknown),
            Event::Answer(Answer::Screen(None)),
            Event::MainEnded(ending(Status::Exited(0))),
            Event::Reached(Milestone::Now),
        ],
    );
    samples.kinds(
        Frame,
        |milestone| event(Event::Reached(milestone)),
        &[Milestone::Now, Milestone::Listening, Milestone::WaitingForInput(screen.clone())],
    );
    samples.kinds(
        Frame,
        |refusal| event(Event::Refused(refusal)),
        &[Refusal::Unknown, Refusal::OtherBoot, Refusal::Forgotten, Refusal::Late { clock_us: 1 }],
    );
    samples.kinds(Frame, |status| event(Event::Ended(ending(status))), {
        use Status::*;
        &[Exited(255), Signaled(9), TimedOut, Cancelled, OomKilled, Unknown]
    });
    let living =
        LivingJob { id: text("job"), elapsed_us: 5, processes: 6, ending: Some(ending(Status::TimedOut)) };
    let platform = Platform {
        distribution: some("Debian"),
        kernel: text("6.1"),
        architecture: text("x86_64"),
        user: some("me"),
        uid: 1,
        gid: 2,
        home: text("/home/me"),
        shell: None,
    };
    samples.add(
        "Platform.shell",
        Frame,
        event(Event::Answer(Answer::Platform(Platform { shell: some("bash"), ..platform.clone() }))),
    );
    samples.kinds(
        Frame,
        |answer| event(Event::Answer(answer)),
        &[
            Answer::Ids(vec![text("a"), text("b")]),
            Answer::Living(vec![living]),
            Answer::Screen(Some(screen)),
            Answer::Platform(platform),
        ],
    );
    samples.kinds(Frame, |reason| event(Event::Failed(failure(reason))), {
        use Reason::*;
        &[
            Unsupported,
            InvalidArgument,
            LimitExceeded,
            CwdNotFound,
            ProgramNotFound,
            NotExecutable,
            UserNotFound,
            PermissionDenied,
            Internal,
            NotFound,
            IsDirectory,
            NotRegularFile,
            NoSpace,
            AlreadyExists,
            EditNoMatch,
            EditAmbiguous,
            Io,
            CutShort,
            Corrupt,
            ShellBusy,
            DisplayUnavailable,
            ObserveFirst,
        ]
    });
}

pub fn of_files(samples: &mut Samples) {
    let (path, name) = (|| text("/a"), || b"b\xff".to_vec().into());
    let search = Search {
        path: path(),
        globs: vec![text("*.rs")],
        with_ignored: true,
        depth: Some(1),
        limit: 2,
        exact: None,
    };
    let range = Range { of_text: Some(true), ..Range::default() };
    samples.add(
        "Range.of_text",
        Frame,
        running(Program::File(FileCall::Read { path: path(), range, max_bytes: None, exact: None })),
    );
    let grep = FileCall::Grep {
        search: search.clone(),
        pattern: text("x"),
        ignore_case: false,
        literal: true,
        context: Some((3, 4)),
    };
    samples.add("Grep.context", Frame, running(Program::File(grep)));
    samples.add(
        "Match.is_context",
        Frame,
        Piece::Match { path: name(), line: 1, clipped: false, is_context: Some(true) },
    );
    samples.kinds(
        Frame,
        |call| running(Program::File(call)),
        &[
            FileCall::Read {
                path: path(),
                range: Range { lines: true, skip: 1, take: Some(2), of_text: None },
                max_bytes: Some(3),
                exact: None,
            },
            FileCall::Write { path: path() },
            FileCall::Patch { path: path() },
            FileCall::Replace { path: path(), all: true },
            FileCall::Stat { path: path() },
            FileCall::MakeFolder { path: path() },
            FileCall::Rename { from: path(), to: text("/b") },
            FileCall::Remove { path: path(), recursive: true },
            FileCall::Download { path: path(), exclude: vec![text("target")] },
            FileCall::Upload { path: path(), name: Some(name()) },
            FileCall::List(search.clone()),
            FileCall::Grep { search, pattern: text("x+"), ignore_case: true, literal: false, context: None },
        ],
    );
    let entry = |kind| {
        let target = (kind == Kind::Link).then(|| b"../c".to_vec().into());
        Piece::Entry(Entry {
            name: name(),
            kind,
            size: 1,
            mode: 0o644,
            uid: 2,
            gid: 3,
            modified: (-4, 5),
            target,
        })
    };
    let summary = Summary {
        bytes: 1,
        size_before: Some(2),
        in_place: true,
        hunks: 3,
        files: 4,
        folders: 5,
        links: 6,
        skipped: 7,
        truncated: false,
        checksum: 8,
        line: None,
        passed_over: None,
        patched: None,
    };
    let passed_over = Some(PassedOver { ignored: 10, binary: 11, unmatched: 12 });
    let patched = Some(vec![Patched { name: text("a"), existed: true, line: Some(13) }]);
    samples.add(
        "Summary.line",
        Frame,
        Piece::Done(Summary { line: Some(9), passed_over, patched, ..summary.clone() }),
    );
    samples.kinds(
        Frame,
        |piece| piece,
        &[
            Piece::Data,
            end_of_content(),
            entry(Kind::File),
            Piece::EndOfFolder,
            Piece::Match { path: name(), line: 1, clipped: true, is_context: None },
            Piece::Done(summary),
            Piece::Failed(failure(Reason::NoSpace)),
        ],
    );
    samples.kinds(Frame, entry, &[Kind::File, Kind::Folder, Kind::Link, Kind::Other]);
}

/// Computed, so that the checksum's algorithm is on record too.
fn end_of_content() -> Piece {
    let mut tally = cofferdam_protocol::transfer::Tally::default();
    tally.add(b"123456789");
    tally.end()
}

fn view() -> View {
    View { server: 1, screen: (1_280, 800), origin: (-2, 3), region: (40, 50), image: (4, 5) }
}

fn desktop(task: DesktopTask) -> DesktopCall {
    DesktopCall { task: Some(task), display: None, absolute: false, seen: None, patience_ms: 9 }
}

pub fn of_desktops(samples: &mut Samples) {
    let asking = |task| running(Program::Desktop(desktop(task).into()));
    let gesture = |motion| {
        let (at, holding) = (Some((1, -2)), some("ctrl"));
        DesktopTask::Gesture(Gesture { motion, at, holding, button: 3, count: 4, duration_ms: Some(5) })
    };
    samples.kinds(
        Frame,
        asking,
        &[
            DesktopTask::Displays,
            DesktopTask::Screenshot(Framing {
                region: Some(((1, 2), (3, 4))),
                scale: Some(0.5),
                max_size: Some(6),
            }),
            DesktopTask::Windows,
            DesktopTask::Cursor,
            DesktopTask::GetClipboard,
            DesktopTask::SetClipboard(text("é")),
            DesktopTask::Focus(1),
            gesture(Motion::Move),
        ],
    );
    use Motion::*;
    let motions =
        [Move, Click, DragTo((6, 7)), Scroll((0, -8)), Type(text("hi")), Keys(text("ctrl+c enter"))];
    samples.kinds(Frame, |motion| asking(gesture(motion)), &motions);
    let window = FoundWindow {
        id: 1,
        title: text("title"),
        class: text("class"),
        corner: (-2, 3),
        size: (4, 5),
        focused: false,
        visible: true,
    };
    samples.add(
        "Picture",
        Bare,
        Picture { view: view(), display: text(":7"), png: b"\x89PNG".to_vec().into() },
    );
    samples.add("FoundDisplay", Bare, vec![FoundDisplay { name: text(":7"), size: Some((1, 2)) }]);
    samples.add("FoundWindow", Bare, vec![window]);
    samples.add::<Point>("Point", Bare, (1, -2));
    samples.add("Clipboard", Bare, text("é"));
}

pub fn of_settings(samples: &mut Samples) {
    let settings = Settings {
        workspace: text("/workspace"),
        owns_workspace: true,
        user: text("1:2"),
        user_name: some("me"),
        env: pairs("A", "b"),
        withheld_capabilities: 3,
        idle_ms: Some(4),
        ttl_ms: Some(5),
        abandoned_ms: Some(6),
        results_folder: some("/results"),
        stop: None,
    };
    samples.add("Settings.stop", Bare, Settings { stop: Some((2, 7)), ..settings.clone() });
    samples.add("Settings", Bare, settings.clone());
    let plan = |origin| LocalPlan {
        settings: settings.clone(),
        folder: text("/folder"),
        hostname: text("box"),
        binds: vec![Bind { source: text("/from"), target: text("/to"), writable: true, origin }],
        links: pairs("/bin", "usr/bin"),
        files: pairs("/etc/hostname", "box\n"),
        share_network: true,
        process_limit: 7,
        shm_bytes: 8,
    };
    samples.kinds(Bare, plan, &[Origin::System, Origin::Own, Origin::User]);
}

/// Nodes and their hashes are also what the snapshot store holds.
pub fn of_snapshots(samples: &mut Samples) {
    use snapshot::{Body, Message, Node, ObjectKind, Task};
    let [chunk, extents, folder] =
        [ObjectKind::Chunk, ObjectKind::Extents, ObjectKind::Folder].map(|kind| kind.hash(b"a"));
    let name = || b"a\xff".to_vec().into();
    let node = |body| Node {
        name: name(),
        body,
        mode: 0o4755,
        modified: (-1, 2),
        uid: None,
        gid: Some(3),
        same_as: Some(name()),
    };
    samples.add("hashes", Bare, [chunk, extents, folder]);
    samples.kinds(
        Bare,
        node,
        &[Body::File { size: 1, hash: chunk }, Body::Folder(folder), Body::Link(name()), Body::Fifo],
    );
    samples.kinds(
        Bare,
        |task| task,
        &[Task::Capture { holds: false, is_shared: true }, Task::Restore { adopts: true, syncs: false }],
    );
    samples.kinds(
        Frame,
        |message| message,
        &[
            Message::Working,
            Message::Offer(folder),
            Message::Want,
            Message::Part { is_last: true },
            Message::Stale,
            Message::Had { is_whole: true },
            Message::Begin(node(Body::Fifo)),
            Message::Data { offset: 5 },
            Message::End,
            Message::Remove(name()),
            Message::Done { was_alone: true },
            Message::Failed(Failure::invalid("no")),
        ],
    );
}

pub fn of_tunnels(samples: &mut Samples) {
    use tunnel::TunnelMessage::*;
    let (authorities, own_variables) = (text("PEM"), vec![text("PIP_CERT")]);
    let messages = [
        Configure(tunnel::Configuration { authorities, own_variables, loopback: vec![([127, 0, 0, 2], 80)] }),
        Configured { is_diverted: true },
        Ping,
        Pong,
        Lookup { id: 1, name: text("a.test") },
        Found { id: 1, ports: Some(vec![443]) },
        Open { id: 2, host: text("a.test"), port: 443 },
        Data(2),
        Credit(2, 1_000),
        End(2),
        Close(2),
    ];
    samples.kinds(Frame, |message| message, &messages);
}
