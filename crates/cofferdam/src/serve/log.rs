//! JSON lines on stderr. No token, query, command, variable or content is ever given to it.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use cofferdam_api::text::json_line;
use cofferdam_api::units::{now_ms, timestamp};
use serde_json::{Value, json};
use tokio::sync::mpsc;

/// A reader that falls further behind loses lines, and holds up no request.
const BACKLOG: usize = 10_000;
/// Waking a thread for each line would cost every request more than writing it.
const BATCH: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct Log {
    lines: mpsc::Sender<String>,
    dropped: Arc<AtomicU64>,
}

impl Log {
    pub fn to_stderr() -> Self {
        let (lines, mut backlog) = mpsc::channel::<String>(BACKLOG);
        std::thread::spawn(move || {
            let mut batch = Vec::new();
            while backlog.blocking_recv_many(&mut batch, BACKLOG) > 0 {
                let _ = std::io::stderr().write_all(std::mem::take(&mut batch).concat().as_bytes());
                std::thread::sleep(BATCH);
            }
        });
        Self { lines, dropped: Arc::default() }
    }

    pub fn silent() -> Self {
        Self { lines: mpsc::channel(1).0, dropped: Arc::default() }
    }

    pub fn write(&self, event: &str, fields: Value) {
        let mut line = json!({"time": timestamp(now_ms()), "event": event});
        if let (Value::Object(line), Value::Object(fields)) = (&mut line, fields) {
            line.extend(fields.into_iter().filter(|(_, value)| !value.is_null()));
        }
        let dropped = self.dropped.swap(0, Ordering::Relaxed);
        if dropped > 0 {
            line["lines_dropped"] = dropped.into();
        }
        if self.lines.try_send(json_line(&line)).is_err() {
            self.dropped.fetch_add(dropped + 1, Ordering::Relaxed);
        }
    }

    pub async fn flush(&self) {
        // The writer takes a line only after it has written those before.
        let written = async {
            for _ in 0..2 {
                let _ = self.lines.send(String::new()).await;
                let _ = self.lines.reserve_many(BACKLOG).await;
            }
        };
        let _ = tokio::time::timeout(Duration::from_secs(1), written).await;
    }
}
