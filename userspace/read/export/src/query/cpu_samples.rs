//! The table of the stack samples that `--cpu` takes.

use rocprof_bpf_view::{CpuDetail, Entry, OnCpu, View, idle::own_frame};
use rusqlite::{Connection, Result, params};

use crate::tables::columns::frames_as_json;

pub const NAME: &str = "cpu_samples";
pub const TABLE: &str = "
    CREATE TABLE cpu_samples (pid INTEGER, tid INTEGER, timestamp BIGINT, period BIGINT,
        function TEXT, file TEXT, line INTEGER, call_stack TEXT)";

/// Any other entry is passed over.
pub fn add(entry: &Entry<'_>, view: &View, connection: &Connection) -> Result<()> {
    let Entry::Cpu(OnCpu { detail: CpuDetail::Sample(sample), process, thread }) = entry else {
        return Ok(());
    };
    let stack = sample.stack.and_then(|id| view.definitions().stacks.get(&id));
    let own = stack.and_then(own_frame);
    let sql = "INSERT INTO cpu_samples VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL)";
    connection.prepare_cached(sql)?.execute(params![
        process.pid.host,
        thread.tid.host,
        sample.time.0 as i64,
        sample.period_nanoseconds,
        own.map(|frame| &frame.function),
        own.map(|frame| &frame.file),
        own.and_then(|frame| frame.line),
        stack.map(frames_as_json),
    ])?;
    Ok(())
}
