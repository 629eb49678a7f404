//! One server with a hundred local sandboxes, and then a thousand.

use std::time::{Duration, Instant};

use cofferdam_lab::{memory_kib, processes_logging_below};

use crate::footprint::summed_memory;
use crate::rig::Rig;
use crate::serving::{Connection, Server};
use crate::table::{Row, megabytes, milliseconds};
use crate::timing::{median, percentile, processor_time, time};

const SIZES: [usize; 2] = [100, 1_000];
const SAMPLES: usize = 50;
const CALLERS: usize = 64;
const CALLS_EACH: usize = 125;
/// Long enough for every link to have its heartbeat.
const IDLE_FOR: Duration = Duration::from_secs(12);
const POLICY: &str =
    "defaults.interpreter = 'sh -c'\nquota = { sandboxes = 1000, requests-per-second = 100000 }";

pub fn run(rig: &Rig) -> Vec<Row> {
    let server = Server::start(rig, POLICY);
    let mut made = 0;
    let [few, many] = SIZES.map(|size| {
        let connection = server.connect();
        let make =
            |number| time(|| (connection.sandbox("PUT", &name(number), ""), connection.exec(&name(number))));
        let making = Vec::from_iter((std::mem::replace(&mut made, size)..size).map(make));
        let making = median(making.into_iter().rev().take(SAMPLES));
        let remove = |number| time(|| connection.sandbox("DELETE", &name(number), ""));
        let removing = median((0..SAMPLES).map(|number| (remove(number), make(number)).0));
        let mut figures = vec![("Create to first result", duration(making)), ("Remove", duration(removing))];
        let [rate, tail] = under_load(&server, size, &|connection, name| exec(connection, name, None));
        let [keyed_rate, _] =
            under_load(&server, size, &|connection, name| exec(connection, name, Some(fastrand::u64(..))));
        figures.extend([
            ("Calls by 64 callers", rate),
            ("Their 99th percentile", tail),
            ("Calls with ids by 64 callers", keyed_rate),
        ]);
        figures.extend(at_rest(rig, &server));
        figures
    });
    let connection = server.connect();
    (0..made).for_each(|number| drop(connection.sandbox("DELETE", &name(number), "")));
    let row = |((work, (few, at_few)), (_, (many, at_many))): (Figure, Figure)| Row {
        work: format!("{work}, with 1,000 sandboxes"),
        ours: many,
        peer: format!("{few}, itself with 100"),
        ratio: format!("{:.2}×", at_many / at_few),
    };
    few.into_iter().zip(many).map(row).collect()
}

/// What was measured, as it is shown, and as a number.
type Figure = (&'static str, (String, f64));

fn name(number: usize) -> String {
    format!("scale-{number}")
}

fn duration(time: Duration) -> (String, f64) {
    (milliseconds(time), time.as_secs_f64())
}

fn exec(connection: &Connection, name: &str, id: Option<u64>) {
    let request = serde_json::json!({"command": "true", "id": id.map(|id| id.to_string())}).to_string();
    let receipt = connection.sandbox("POST", &format!("{name}/exec"), &request);
    assert!(receipt.contains(r#""exit_code":0"#), "{receipt}");
}

/// The rate, and the 99th percentile.
fn under_load(server: &Server, size: usize, exec: &(dyn Fn(&Connection, &str) + Sync)) -> [(String, f64); 2] {
    let call = |caller: usize| {
        let (connection, mut random) = (server.connect(), fastrand::Rng::with_seed(caller as u64));
        Vec::from_iter((0..CALLS_EACH).map(|_| time(|| exec(&connection, &name(random.usize(..size))))))
    };
    let began = Instant::now();
    let times: Vec<Duration> = std::thread::scope(|scope| {
        let callers = Vec::from_iter((0..CALLERS).map(|caller| scope.spawn(move || call(caller))));
        callers.into_iter().flat_map(|caller| caller.join().expect("a caller's times")).collect()
    });
    let rate = times.len() as f64 / began.elapsed().as_secs_f64();
    [(format!("{rate:.0} a second"), rate), duration(percentile(&times, 99))]
}

fn at_rest(rig: &Rig, server: &Server) -> [Figure; 4] {
    // Spare keepers go after two seconds.
    std::thread::sleep(Duration::from_secs(4));
    let groups = [vec![server.process.id()], processes_logging_below(&rig.home())];
    let used = || groups.each_ref().map(|pids| pids.iter().map(|pid| processor_time(*pid)).sum::<Duration>());
    let (before, began) = (used(), Instant::now());
    std::thread::sleep(IDLE_FOR);
    let (period, after) = (began.elapsed(), used());
    let share = |group: usize| {
        let percent = (after[group] - before[group]).div_duration_f64(period) * 100.0;
        (format!("{percent:.2}% of a core"), percent)
    };
    let bytes = |bytes| (megabytes(bytes), bytes as f64);
    [
        ("Peak RSS of the server", bytes(memory_kib(server.process.id(), "VmHWM").expect("it runs") * 1024)),
        ("PSS of the idle sandboxes", bytes(summed_memory(groups[1].iter().copied(), "Pss"))),
        ("Idle CPU of the server", share(0)),
        ("Idle CPU of the sandboxes", share(1)),
    ]
}
