use std::collections::BTreeMap;

use cofferdam_api::spec::Options;
use cofferdam_api::{Action, Perform};
use cofferdam_protocol::Question;

use super::*;
use crate::call::Sandbox;
use crate::scripted::{Scripted, exec};

const HOUR: Duration = Duration::from_secs(3_600);

async fn update(sandbox: &Sandbox, update: Update) -> Result<cofferdam_api::Status> {
    sandbox.perform(update, Default::default(), Default::default()).await
}

#[tokio::test(start_paused = true)]
async fn patience_runs_out_on_time_and_costs_no_process() {
    let (backend, sandbox, _folder) = Scripted::up(Default::default()).await;
    backend.script().is_unreachable = true;
    let (began, patience) = (Instant::now(), Duration::from_secs(7));
    let error = timeout(HOUR, exec(&sandbox.with_patience(patience))).await.unwrap().unwrap_err();
    assert_eq!((error.code(), backend.script().starts), (Code::Unresponsive, 0));
    assert!(began.elapsed().abs_diff(patience) < Duration::from_millis(5), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn callers_who_find_it_stopped_restart_it_once() {
    let (backend, sandbox, _folder) = Scripted::up(Default::default()).await;
    backend.script().is_running = false;
    let calls = futures_util::future::try_join_all((0..5).map(|_| exec(&sandbox))).await.unwrap();
    let repairs = calls.iter().flat_map(|(receipt, _)| &receipt.repairs);
    assert_eq!(Vec::from_iter(repairs.map(|repair| repair.action)), [Action::Restarted]);
    assert_eq!(backend.script().starts, 1);
}

#[tokio::test(start_paused = true)]
async fn a_crash_loop_is_refused() {
    let (backend, sandbox, _folder) = Scripted::up(Default::default()).await;
    backend.script().is_running = false;
    backend.script().dies_at_start = true;
    assert_eq!(exec(&sandbox).await.unwrap_err().code(), Code::CrashLoop);
    assert_eq!(backend.script().starts, 4);
}

#[tokio::test(start_paused = true)]
async fn an_expired_sandbox_is_reported_and_its_caller_removes_it() {
    let (backend, sandbox, _folder) = Scripted::up(Default::default()).await;
    sandbox.amend(|record| record.spec.ttl = Some(0)).await.unwrap();
    let (mut patience, mut repairs) = (Patience::new(HOUR), Vec::new());
    let supervisor = Supervisor::new(sandbox.home(), sandbox.key(), Intent::Up, &mut patience, &mut repairs);
    assert!(matches!(supervisor.unwrap().reach(false).await, Ok(Err(Expired))));
    assert_eq!(backend.script().removals, 0);
    assert_eq!(exec(&sandbox).await.unwrap_err().code(), Code::SandboxNotFound);
    assert_eq!(backend.script().removals, 1);
}

#[tokio::test(start_paused = true)]
async fn a_cut_at_any_byte_of_an_update_still_tells_the_guest() {
    let (guest, sandbox, _folder) = Scripted::up(Default::default()).await;
    for cut in 0.. {
        guest.script().cut_after = Some(cut);
        let idle_ms = cut as u64 + 1;
        update(&sandbox, Update::new().idle(Duration::from_millis(idle_ms))).await.unwrap();
        let told = guest.script().questions.pop();
        assert_eq!(told, Some(Question::SetLimits { idle_ms: Some(idle_ms), ttl_ms: None }));
        assert!(!sandbox.record().has_pending_update);
        if guest.script().cut_after.is_some() {
            break;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_guest_of_the_first_release_keeps_its_limits_until_it_is_stopped() {
    let (guest, sandbox, _folder) = Scripted::up(Default::default()).await;
    guest.script().is_first_release = true;
    assert_eq!(update(&sandbox, Update::new().ttl(HOUR)).await.unwrap_err().code(), Code::Unsupported);
    let status = update(&sandbox, Update::new().ttl(None).label("a", "b")).await.unwrap();
    assert_eq!((status.expires, status.labels.len()), (None, 1));
    sandbox.stop().await.unwrap();
    assert!(update(&sandbox, Update::new().ttl(HOUR)).await.unwrap().expires.is_some());
    assert_eq!(guest.script().questions, []);
}

#[tokio::test(start_paused = true)]
async fn a_bad_key_and_a_limit_of_nothing_are_refused() {
    let label = BTreeMap::from([("team".into(), "a".into())]);
    let spec = Options { label: label.clone(), ..Options::default() };
    let (_, sandbox, _folder) = Scripted::up(spec).await;
    for (change, code) in [
        (Update::new().label("team=b", ""), Code::InvalidArgument),
        (Update::new().ttl(Duration::ZERO), Code::InvalidArgument),
    ] {
        assert_eq!(update(&sandbox, change).await.unwrap_err().code(), code);
    }
    assert_eq!(sandbox.status().await.unwrap().labels, label);
}
