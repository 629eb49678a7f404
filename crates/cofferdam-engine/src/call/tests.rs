use cofferdam_api::{Code, Loss, Outcome};

use crate::record::Record;
use crate::scripted::{OUTPUT, Scripted, exec};

#[tokio::test(start_paused = true)]
async fn a_cut_at_any_byte_starts_the_job_once_and_delivers_each_byte_once() {
    let (guest, sandbox, _folder) = Scripted::up(Default::default()).await;
    let mut reconnections = 0;
    for cut in 0.. {
        guest.script().cut_after = Some(cut);
        let (receipt, stdout) = exec(&sandbox).await.unwrap();
        assert_eq!(
            (receipt.exit_code, &*stdout, &*receipt.stdout.data),
            (Some(0), OUTPUT, OUTPUT),
            "at {cut}"
        );
        assert_eq!(guest.script().jobs.len(), cut + 1);
        assert!(receipt.repairs.iter().all(|repair| repair.lost.is_empty()), "at {cut}");
        reconnections += receipt.repairs.len();
        // The last link's farewell must not use up the next cut.
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        if guest.script().cut_after.is_some() {
            break;
        }
    }
    assert!(reconnections > 100, "only {reconnections} cuts fell within a call");
}

#[tokio::test(start_paused = true)]
async fn a_new_boot_makes_the_call_lost_and_does_not_run_it_again() {
    let (guest, sandbox, _folder) = Scripted::up(Default::default()).await;
    guest.script().dies_with_job = true;
    let (receipt, _) = exec(&sandbox).await.unwrap();
    assert_eq!((receipt.outcome, receipt.generation, guest.script().jobs.len()), (Outcome::Lost, 2, 1));
    assert_eq!(receipt.repairs[0].lost, [Loss::Processes]);
}

/// On a server, the others are other tenants'.
#[tokio::test(start_paused = true)]
async fn only_a_name_that_was_typed_gets_another_suggested() {
    let (_guest, sandbox, _folder) = Scripted::up(Default::default()).await;
    let (home, similar) = (sandbox.home(), format!("{}2", sandbox.name()));
    home.journal.insert(&mut Record { name: similar.clone(), ..Record::default() }).unwrap();
    home.journal.mark_removed(&sandbox.record()).unwrap();
    assert!(home.sandbox(sandbox.name()).unwrap_err().hint().contains(&similar));
    let error = home.load_live(sandbox.key()).unwrap_err();
    assert_eq!((error.code(), error.hint().contains(&similar)), (Code::SandboxNotFound, false));
}
