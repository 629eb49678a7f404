//! Injecting faults. Each function tells whether its fault really took effect.

use std::fs::{self, File};
use std::sync::{Arc, Mutex, RwLock};
use std::thread::sleep;
use std::time::{Duration, Instant};

use cofferdam_lab::{Direction, Docker, Proxy, holds_within, processes_with};
use fastrand::Rng;
use rustix::process::Signal;
use serde_json::Value;

use crate::plan::Mix;
use crate::records::{Fault, FaultRecord, Span};
use crate::stage::{Link, Setting, Stage, Target, Way};

/// How long a fault waits for something to hit.
const AIM: Duration = Duration::from_secs(1);
/// By then an exec request that the daemon has taken has reached runc.
const QUIET: Duration = Duration::from_millis(150);

/// The faults that apply to a sandbox, shuffled. Dealing whole decks gets every kind into a short run.
pub fn deck(target: &Target, mix: Mix, random: &mut Rng) -> Vec<Fault> {
    use Fault::*;
    let mut deck = vec![LinkCut, CallerKill, Kill, Stop, Removal, GuestKill];
    deck.extend(match target.link {
        Link::Local => &[LinkCut, CallerKill, GuestStall][..],
        Link::Direct => &[LinkCut, CallerKill, GuestStall, Pause],
        Link::Relay => &[LinkCutMidStream, LinkCutMidStream, LinkStall, EngineStall, Pause],
        Link::Tls | Link::EngineOverSsh | Link::Pod => {
            &[LinkCutMidStream, LinkStall, EngineStall, GuestStall]
        }
        Link::Ssh => &[LinkCutMidStream, LinkStall, EngineStall, GuestStall, SshdRestart, Reboot],
    });
    // A host is not ours to remove.
    deck.retain(|fault| !(target.link == Link::Ssh && *fault == Removal));
    deck.retain(|fault| !(target.is_spared && fault.ends_processes()));
    // The soak has no caller but the process that it measures.
    deck.retain(|fault| !(mix == Mix::Soak && *fault == CallerKill));
    random.shuffle(&mut deck);
    deck
}

/// The fault that strikes all of a setting's sandboxes at once.
pub fn server_crash(setting: Setting) -> Option<Fault> {
    match setting {
        Setting::Docker { live_restore } => Some(Fault::DaemonCrash { live_restore }),
        Setting::Podman | Setting::RemoteDocker => Some(Fault::DaemonCrash { live_restore: true }),
        Setting::Kubernetes => Some(Fault::ApiServerCrash),
        Setting::Local | Setting::Ssh => None,
    }
}

pub struct Saboteur<'a> {
    stage: &'a Stage,
    /// A crash waits for the campaign's own engine requests, so that it is known whether they took effect.
    /// Cofferdam's requests get no such shelter.
    daemon: RwLock<()>,
    abandoned_pipes: Mutex<Vec<File>>,
}

impl<'a> Saboteur<'a> {
    pub fn new(stage: &'a Stage) -> Self {
        Self { stage, daemon: RwLock::default(), abandoned_pipes: Mutex::default() }
    }

    pub fn crash_server(&self, fault: Fault, random: &mut Rng) -> FaultRecord {
        let _alone = self.daemon.write();
        let (began, landed) = (Instant::now(), self.stage.targets.iter().any(Target::is_busy));
        if let Some(docker) = &self.stage.docker {
            docker.crash();
            *self.abandoned_pipes.lock().expect("no thread has panicked") = docker.hold_abandoned_pipes();
            sleep(Duration::from_millis(random.u64(..500)));
            docker.revive();
        }
        if let Some(cluster) = &self.stage.cluster {
            cluster.crash_api_server();
            cluster.revive_api_server();
        }
        FaultRecord { fault, sandbox: None, span: Span::since(began), landed }
    }

    /// The faults of a host or a cluster.
    fn strike_place(&self, fault: Fault, target: &Target, a_while: Duration) -> bool {
        match (fault, &target.way, &self.stage.cluster) {
            (Fault::SshdRestart, Way::Host(host), _) => {
                host.stop_sshd();
                sleep(a_while);
                host.start_sshd();
            }
            (Fault::Reboot, Way::Host(host), _) => host.reboot(),
            (Fault::Removal, Way::Tenant(tenant), Some(cluster)) => {
                // It waits, since the processes go only once the kubelet has heard.
                let delete = ["delete", "pods", "--all", "--output=name", "--timeout=5m"];
                return cluster.cli(&tenant.namespace, &delete).starts_with("pod/");
            }
            _ => unreachable!("{fault:?} is not in the deck of {}", target.name),
        }
        true
    }

    pub fn inject(&self, fault: Fault, target: &Target, random: &mut Rng) -> FaultRecord {
        let needs_engine = matches!(fault, Fault::Pause | Fault::Kill | Fault::Stop | Fault::Removal);
        let _daemon_is_up = needs_engine.then(|| self.daemon.read());
        let was_busy = holds_within(AIM, || target.is_busy());
        let (began, a_while) = (Instant::now(), Duration::from_millis(random.u64(100..1_000)));
        let took_effect = match (fault, target.proxy(), &self.stage.docker) {
            (Fault::LinkCut, Some(proxy), _) => if_connected(proxy, Proxy::cut),
            (Fault::LinkCut, None, _) => {
                target.processes().server().is_some_and(|server| server.cut_connections() > 0)
            }
            (Fault::LinkCutMidStream, Some(proxy), _) => cut_mid_stream(proxy, random),
            (Fault::LinkStall, Some(proxy), _) => if_connected(proxy, Proxy::stall),
            (Fault::EngineStall, Some(proxy), _) => if_connected(proxy, |proxy| {
                proxy.freeze();
                sleep(a_while);
                proxy.thaw();
            }),
            (Fault::GuestStall, ..) => stall_guest(target, a_while),
            (Fault::GuestKill, ..) => {
                target.processes().server().is_some_and(|server| server.signal(Signal::KILL))
            }
            (Fault::CallerKill, ..) => kill_caller(target, random),
            (Fault::Pause, _, Some(docker)) => pause(docker, target),
            (Fault::Kill, _, Some(docker)) => on_container(docker, target, "POST", "/kill"),
            (Fault::Stop, _, Some(docker)) => on_container(docker, target, "POST", "/stop?t=1"),
            (Fault::Removal, _, Some(docker)) => on_container(docker, target, "DELETE", "?force=true"),
            (Fault::Kill, _, None) => signal_init(target, Signal::KILL),
            (Fault::Stop, _, None) => signal_init(target, Signal::TERM),
            (Fault::Removal, None, None) => remove_local_root(target),
            _ => self.strike_place(fault, target, a_while),
        };
        let landed = was_busy && took_effect;
        FaultRecord { fault, sandbox: Some(target.name.clone()), span: Span::since(began), landed }
    }
}

fn if_connected(proxy: &Proxy, fault: impl FnOnce(&Proxy)) -> bool {
    holds_within(AIM, || proxy.connections() > 0).then(|| fault(proxy)).is_some()
}

fn cut_mid_stream(proxy: &Proxy, random: &mut Rng) -> bool {
    let direction = if random.bool() { Direction::ToClient } else { Direction::ToServer };
    let bytes = random.u64(1..2_000);
    proxy.cut_after(direction, bytes);
    let mark = proxy.bytes(direction) + bytes;
    holds_within(AIM, || proxy.bytes(direction) >= mark);
    !proxy.disarm()
}

fn stall_guest(target: &Target, time: Duration) -> bool {
    let processes = target.processes();
    let Some(server) = processes.server().filter(|server| server.signal(Signal::STOP)) else { return false };
    sleep(time);
    server.signal(Signal::CONT);
    true
}

fn kill_caller(target: &Target, random: &mut Rng) -> bool {
    let (before, mut caller) = (target.killed_callers(), None);
    holds_within(AIM, || {
        caller = target.oldest_caller();
        caller.is_some()
    });
    let Some(caller) = caller else { return false };
    // A caller that was just found has just started. It should die at any point of its call.
    sleep(Duration::from_millis(random.u64(..30)));
    caller.signal(Signal::KILL);
    // It may have exited first, which only its parent can tell.
    holds_within(AIM, || Arc::strong_count(&caller) == 1)
        && holds_within(Duration::from_millis(50), || target.killed_callers() > before)
}

fn container_of(docker: &Docker, target: &Target) -> Option<String> {
    let running: Vec<Value> = serde_json::from_str(&docker.request("GET", "/containers/json")?).ok()?;
    let container = running.iter().find(|container| container["Labels"]["cofferdam.name"] == *target.name)?;
    container["Id"].as_str().map(String::from)
}

fn on_container(docker: &Docker, target: &Target, method: &str, action: &str) -> bool {
    let request = |id| docker.request(method, &format!("/containers/{id}{action}"));
    container_of(docker, target).and_then(request).is_some()
}

/// Pauses at a moment when no exec is starting. Docker 20.10 can deadlock on a container that was frozen with
/// one half started, and then cannot even remove it.
fn pause(docker: &Docker, target: &Target) -> bool {
    let Some(id) = container_of(docker, target) else { return false };
    target.proxy().into_iter().for_each(Proxy::freeze);
    let is_runc =
        |pid: &u32| fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name.starts_with(b"runc"));
    let is_starting_one = || processes_with(&id).iter().any(is_runc);
    let mut quiet_since = Instant::now();
    let is_quiet = holds_within(AIM, || {
        if is_starting_one() {
            quiet_since = Instant::now();
        }
        quiet_since.elapsed() > QUIET
    });
    let paused = is_quiet && docker.request("POST", &format!("/containers/{id}/pause")).is_some();
    // On a busy machine, one that the daemon had already been asked for can come later still.
    if paused && target.proxy().is_some() && is_starting_one() {
        docker.thawed(&id, || {
            holds_within(Duration::from_secs(10), || !is_starting_one());
        });
    }
    target.proxy().into_iter().for_each(Proxy::thaw);
    paused
}

fn signal_init(target: &Target, signal: Signal) -> bool {
    target.processes().init().is_some_and(|init| init.signal(signal))
}

/// The local counterpart of removing a container: the processes go, and all files but the workspace.
fn remove_local_root(target: &Target) -> bool {
    let (processes, aside) = (target.processes(), target.workspace.with_file_name("removed"));
    let Some(init) = processes.init() else { return false };
    let moved = fs::rename(target.workspace.with_file_name("root"), &aside).is_ok();
    let killed = init.signal(Signal::KILL);
    holds_within(AIM, || !aside.exists() || fs::remove_dir_all(&aside).is_ok());
    moved && killed
}
