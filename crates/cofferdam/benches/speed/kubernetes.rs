//! Calls in a pod against `kubectl exec`, many starts at once, and what an idle sandbox asks of the cluster.

use std::process::Stdio;
use std::time::Duration;

use cofferdam_lab::{Image, Kubernetes, Tenant};

use crate::remote;
use crate::rig::{Link, Rig, Subject, succeed};
use crate::table::Row;
use crate::timing::{median, time};

const PODS: usize = 30;
/// Longer than a link's heartbeat, and than the silence after which a guest drops it.
const IDLE: Duration = Duration::from_secs(35);

pub fn run(rig: &Rig) -> Vec<Row> {
    let cluster = Kubernetes::start();
    let (tenant, image) = (cluster.tenant(PODS + 1), cluster.image(Image::BusyBox));
    let subject = rig.subject_of(Link::Relay, |up| {
        up.args(["--kubernetes", "--image", image]).env("KUBECONFIG", &tenant.kubeconfig)
    });
    let pod = subject.container();
    let exec = || {
        let mut exec = cluster.command();
        exec.env("KUBECONFIG", &tenant.kubeconfig).args(["exec", &pod, "--", "sh", "-c", "true"]);
        exec
    };
    let mut rows = remote::calls(&subject, "Kubernetes", ("`kubectl exec`", &exec));
    rows.push(idle(rig, &subject, || cluster.requests(&tenant).len()));
    rows.extend(starts(rig, &cluster, &tenant));
    rows
}

fn idle(rig: &Rig, subject: &Subject, requests: impl Fn() -> usize) -> Row {
    let call = || subject.exec(cofferdam::Command::script("true"));
    call();
    let before = requests();
    rig.block_on(async { tokio::time::sleep(IDLE).await });
    call();
    let made = requests() - before;
    Row::alone(format!("API requests of an open handle, idle for {IDLE:?} and then used"), made.to_string())
}

fn starts(rig: &Rig, cluster: &Kubernetes, tenant: &Tenant) -> [Row; 2] {
    let up = |number| {
        let mut up = rig.cofferdam(&["up", &format!("pod-{number}"), "--label", "crowd", "--kubernetes"]);
        up.args(["--image", cluster.image(Image::BusyBox)])
            .env("KUBECONFIG", &tenant.kubeconfig)
            .stderr(Stdio::null());
        move || time(|| succeed(&mut up))
    };
    let before = cluster.requests(tenant).len();
    let ups: Vec<_> = (0..PODS).map(up).map(std::thread::spawn).collect();
    let times: Vec<Duration> = ups.into_iter().map(|up| up.join().expect("the pod starts")).collect();
    let requests = (cluster.requests(tenant).len() - before) as f64 / PODS as f64;
    succeed(&mut rig.cofferdam(&["rm", "--label", "crowd", "--patience", "5m"]));
    let (last, middle) = (times.iter().max().copied().unwrap_or_default(), median(times.into_iter()));
    let each = last / PODS as u32;
    [
        Row::alone(
            format!("`up` of {PODS} pods at once, on one node"),
            format!("{last:.1?}: {each:.0?} each, median wait {middle:.1?}"),
        ),
        Row::alone("API requests for each of them", format!("{requests:.1}")),
    ]
}
