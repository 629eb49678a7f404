use cofferdam_api::Called;
use tempfile::TempDir;

use super::*;
use crate::record::Record;

fn open(folder: &TempDir) -> Journal {
    Journal::open(&folder.path().join("journal.db")).unwrap()
}

fn add_sandbox(journal: &Journal, name: &str) -> Record {
    let mut record = Record { name: name.into(), ..Record::default() };
    assert!(journal.insert(&mut record).unwrap());
    record
}

fn add_call(journal: &Journal, sandbox: &Record, id: usize) {
    let call =
        CallRecord { called: Called { id: id.to_string(), ..Called::default() }, ..CallRecord::default() };
    journal.begin(sandbox.key, &call).unwrap();
    journal.conclude(sandbox.key, &call, &Conclusion::lost(), Seen(true)).unwrap();
}

fn number(journal: &Journal, query: &str) -> i64 {
    journal.read(|connection| connection.query_row(query, [], |row| row.get(0))).unwrap()
}

#[test]
fn a_journal_of_the_first_release_gains_the_index_that_finds_a_shell() {
    let folder = TempDir::new().unwrap();
    let plan = |journal: &Journal| -> String {
        let query = format!("EXPLAIN QUERY PLAN {}", calls::USED_SHELL);
        journal.read(|connection| connection.query_row(&query, (1, "main", 2), |row| row.get(3))).unwrap()
    };
    let older = open(&folder);
    assert_eq!(number(&older, "SELECT count(*) FROM sqlite_schema"), SCHEMA_OBJECTS);
    older.read(|connection| connection.execute_batch("DROP INDEX entries_by_shell")).unwrap();
    assert!(!plan(&older).contains("entries_by_shell"));
    assert!(plan(&open(&folder)).contains("entries_by_shell (sandbox=? AND <expr>=?)"));
}

#[test]
fn reading_the_end_of_a_transcript_costs_the_same_however_long_it_is() {
    let pages = |entries: i64| {
        let folder = TempDir::new().unwrap();
        let journal = open(&folder);
        let [busy, quiet] = ["busy", "quiet"].map(|name| add_sandbox(&journal, name));
        let fill = "WITH RECURSIVE rows (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM rows WHERE n < ?3)
            INSERT INTO entries (sandbox, at_ms, kind, body) SELECT iif(n IN (1, ?3), ?2, ?1), n, 'milestone', '\"up\"' FROM rows";
        journal.read(|connection| connection.execute(fill, [busy.key, quiet.key, entries])).unwrap();
        let pages_read = || journal.read(|connection| Ok(pages_fetched(connection))).unwrap();
        let before = pages_read();
        let last = journal.last_seq().unwrap();
        assert_eq!(journal.seq_before_time(last - 2).unwrap(), last - 3);
        assert_eq!(journal.seq_before_last(&["busy".into()], 2).unwrap(), last - 3);
        assert_eq!(journal.events("quiet", 1, last, 0).unwrap().0.len(), 1);
        pages_read() - before
    };
    assert!(pages(50_000) <= 2 * pages(1_000));
}

fn pages_fetched(connection: &Connection) -> i32 {
    let (mut hits, mut most) = (0, 0);
    // SAFETY: the connection is open, and both numbers outlive the call.
    unsafe {
        rusqlite::ffi::sqlite3_db_status(
            connection.handle(),
            rusqlite::ffi::SQLITE_DBSTATUS_CACHE_HIT,
            &mut hits,
            &mut most,
            0,
        )
    };
    hits
}

#[test]
fn a_write_that_fails_leaves_nothing_and_frees_the_lock() {
    let folder = TempDir::new().unwrap();
    let journal = open(&folder);
    let half = "INSERT INTO open_calls VALUES (1, 'a', 0); INSERT INTO nowhere VALUES (1)";
    assert!(journal.write(Synced(true), |transaction| transaction.execute_batch(half)).is_err());
    add_sandbox(&open(&folder), "other");
    assert_eq!(number(&journal, "SELECT count(*) FROM open_calls"), 0);
}

#[test]
fn only_a_process_that_makes_many_calls_lets_the_log_grow_long() {
    let folder = TempDir::new().unwrap();
    let log_size = || folder.path().join("journal.db-wal").metadata().unwrap().len();
    let lasting = open(&folder);
    let sandbox = add_sandbox(&lasting, "box");
    (0..100).for_each(|id| add_call(&open(&folder), &sandbox, id));
    assert!(log_size() < 512 << 10, "{}", log_size());
    (100..1_100).for_each(|id| add_call(&lasting, &sandbox, id));
    assert!((4 << 20..9 << 20).contains(&log_size()), "{}", log_size());
}

#[test]
fn pruning_reaches_every_stretch_and_spares_the_living() {
    let folder = TempDir::new().unwrap();
    let journal = open(&folder);
    let [gone, living] = ["gone", "living"].map(|name| add_sandbox(&journal, name));
    let each = reading::STRETCH as i64 + 7;
    // Interleaved, and with gaps such as earlier prunings leave.
    let fill = "WITH RECURSIVE rows (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM rows WHERE n + 1 < 2 * ?3)
                INSERT INTO entries (seq, sandbox, at_ms, kind, body)
                SELECT 1 + n + n / 5000 * 30000, iif(n % 2, ?1, ?2), 0, 'milestone', '{}' FROM rows";
    journal.read(|connection| connection.execute(fill, [gone.key, living.key, each])).unwrap();
    journal.mark_removed(&gone).unwrap();
    assert_eq!(journal.prune(cofferdam_api::units::now_ms()).unwrap() as i64, each);
    assert_eq!(
        number(&journal, &format!("SELECT count(*) FROM entries WHERE sandbox = {}", living.key)),
        each
    );
    assert_eq!(number(&journal, "SELECT count(*) FROM sandboxes"), 1);
}

#[cfg(feature = "serve")]
#[test]
fn a_transcript_with_screenshots_is_counted_and_searched() {
    use cofferdam_api::history::{Browse, Sort};

    let folder = TempDir::new().unwrap();
    let journal = open(&folder);
    let sandbox = add_sandbox(&journal, "desk");
    add_call(&journal, &sandbox, 7);
    let view =
        cofferdam_protocol::View { server: 1, screen: (2, 2), origin: (0, 0), region: (2, 2), image: (2, 2) };
    journal.observe(sandbox.key, &Observation { generation: 1, view }, "7", b"png").unwrap();

    let tally = &journal.tally(0, u64::MAX).unwrap()[&sandbox.key];
    assert_eq!((tally.calls, tally.failures), (1, 1));
    for (only, found) in
        [(None, 1), (Some(Sort::Failures), 1), (Some(Sort::Repairs), 0), (Some(Sort::Blocked), 0)]
    {
        let request = Browse { only, search: "7".into(), ..Browse::default() };
        assert_eq!(journal.browse(&["desk".into()], &request, &[], 10).unwrap().len(), found, "{only:?}");
    }
}
