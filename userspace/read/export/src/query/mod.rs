//! Runs one SQLite statement on a recording, which it sees as a rocpd database.
//!
//! SQLite plans the statement first. That tells which tables and columns it uses, and only those
//! are then filled.
//!
//! - `views`: the large views. Their `contents` are `packed` in memory, behind a `virtual_table`.
//! - `filler`: gives each item to those, and to rocpd's exporter for any other table.
//! - `cpu_samples`: the table of that name.
//! - `ranks`: gives every table the rank.
//! - `operator_times`: what the view of operators needs from later events.

mod contents;
mod cpu_samples;
mod filler;
mod operator_times;
mod packed;
mod ranks;
mod views;
mod virtual_table;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::Arc,
};

use rocprof_bpf_model::{
    Start,
    recording::{ReadError, Recording},
};
use rocprof_bpf_view::steps::{Ending, Loop};
pub use rusqlite::types::Value;
use rusqlite::{Connection, limits::Limit, params};

use crate::{
    FileSet, Files, KernelNames, Options, Survey,
    context::Context,
    formats::rocpd::{Database, Rocpd, Schema},
    item::Router,
};
use filler::Filler;
use views::View;
use virtual_table::Shared;

const STEPS: &str = "steps";
const COLLECTIVES: &str = "collectives";
const IDLE_TIME: &str = "idle_time";
/// The caller finds their rows.
const FOUND_TABLES: &str = "
    CREATE TABLE steps (pid INTEGER, number INTEGER, start BIGINT, end BIGINT, duration BIGINT,
        kernels INTEGER, kernel_time BIGINT, ending TEXT, tid INTEGER);
    CREATE TABLE collectives (pid INTEGER, rank INTEGER, communicator INTEGER, sequence INTEGER,
        name TEXT, bytes BIGINT, ranks INTEGER, ranks_seen INTEGER, peer INTEGER, start BIGINT,
        end BIGINT, gpu_ns BIGINT, host_ns BIGINT, waiting_ns BIGINT, transfer_ns BIGINT,
        last_rank INTEGER, algorithm_bandwidth REAL, bus_bandwidth REAL);
    CREATE TABLE idle_time (pid INTEGER, gpu TEXT, cause TEXT, duration BIGINT, function TEXT,
        file TEXT, line INTEGER, other TEXT)";

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    /// The statement is at fault.
    #[error(transparent)]
    Statement(rusqlite::Error),
    #[error("cannot make a temporary database in TMPDIR")]
    Database(#[from] rusqlite::Error),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Fill(#[from] io::Error),
}

pub struct Answer {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Value>>,
}

/// A statement that has been planned.
pub struct Query<'a> {
    sql: &'a str,
    survey: Survey,
    set: FileSet,
    schema: Schema,
    database: Database,
    views: Vec<Arc<Shared>>,
    /// The real tables that it reads, by their plain names.
    tables: BTreeSet<String>,
    /// Those that are given the rank once they have their rows.
    ranked_tables: Vec<String>,
}

/// A plan names a table by the page on which it, or its index, begins.
fn tables_read_by(sql: &str, connection: &Connection) -> rusqlite::Result<BTreeSet<String>> {
    let mut tables = connection.prepare("SELECT rootpage, tbl_name FROM sqlite_schema")?;
    let by_page =
        tables.query_map([], |row| Ok((row.get::<_, i64>(0)?, row.get::<_, String>(1)?)))?;
    let by_page: BTreeMap<_, _> = by_page.collect::<rusqlite::Result<_>>()?;
    let mut read = BTreeSet::new();
    let mut plan = connection.prepare(&format!("EXPLAIN {sql}"))?;
    let mut instructions = plan.query([])?;
    while let Some(instruction) = instructions.next()? {
        if ["OpenRead", "ReopenIdx"].contains(&&instruction.get::<_, String>("opcode")?[..]) {
            read.extend(by_page.get(&instruction.get("p2")?).cloned());
        }
    }
    Ok(read)
}

impl<'a> Query<'a> {
    pub fn plan(sql: &'a str, recording: Recording<'_>) -> Result<Self, QueryError> {
        let survey = Survey::of(recording, KernelNames::default())?;
        let set =
            FileSet { prefix: "".into(), processes: survey.processes.keys().copied().collect() };
        let schema = Schema::new(&survey.definitions().start, &set, false);
        let database = Database::temporary(&schema)?;
        let connection = database.connection();
        // So that a query which was copied from somewhere can touch no other file.
        connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
        connection.execute_batch(FOUND_TABLES)?;
        connection.execute_batch(cpu_samples::TABLE)?;
        let views = View::ALL.map(|view| Shared::replace(view, &connection));
        let views = views.into_iter().collect::<rusqlite::Result<_>>()?;
        let ranked_tables = ranks::add(&connection, survey.definitions())?;
        let statement = connection.prepare(sql).map_err(QueryError::Statement)?;
        let reads_rows = statement.is_explain() == 0 && statement.column_count() > 0;
        drop(statement);
        let tables = if reads_rows { tables_read_by(sql, &connection)? } else { BTreeSet::new() };
        let tables =
            tables.iter().map(|table| table.trim_end_matches(&schema.suffix).into()).collect();
        drop(connection);
        Ok(Self { sql, survey, set, schema, database, views, tables, ranked_tables })
    }

    /// The caller must then find the steps, and add them.
    pub fn needs_steps(&self) -> bool {
        self.tables.contains(STEPS)
    }

    /// The caller must then match the collectives, and add them.
    pub fn needs_collectives(&self) -> bool {
        self.tables.contains(COLLECTIVES)
    }

    /// The caller must then find the causes of idle time, and add them.
    pub fn needs_idle_time(&self) -> bool {
        self.tables.contains(IDLE_TIME)
    }

    /// The cells are in the order of the table's columns.
    pub fn add_idle_time(&mut self, cells: [Value; 8]) -> Result<(), QueryError> {
        let connection = self.database.connection();
        let sql = "INSERT INTO idle_time VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL)";
        connection.prepare_cached(sql)?.execute(rusqlite::params_from_iter(cells))?;
        Ok(())
    }

    fn add_cpu_samples(&self, recording: Recording<'_>) -> Result<(), QueryError> {
        let connection = self.database.connection();
        let view = &self.survey.view;
        recording.read(|events| {
            for event in events {
                cpu_samples::add(&view.entry(event), view, &connection)?;
            }
            Ok(())
        })
    }

    pub fn start(&self) -> &Start {
        &self.survey.definitions().start
    }

    /// The cells are in the order of the table's columns.
    pub fn add_collective(&mut self, cells: [Value; 18]) -> Result<(), QueryError> {
        let connection = self.database.connection();
        let sql =
            "INSERT INTO collectives VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        connection.prepare_cached(sql)?.execute(rusqlite::params_from_iter(cells))?;
        Ok(())
    }

    pub fn add_steps(
        &mut self,
        pid: u32,
        Loop { threads, steps }: &Loop,
    ) -> Result<(), QueryError> {
        let tid = threads.only_tid(self.survey.definitions());
        let connection = self.database.connection();
        let mut insert =
            connection.prepare("INSERT INTO steps VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, NULL)")?;
        for (number, step) in (1i64..).zip(steps) {
            let ending = match step.ending {
                Ending::Next => "next",
                Ending::Pause => "pause",
                Ending::Last => "last",
            };
            let [start, end, duration, kernels, kernel_time] =
                [step.ran.start, step.ran.end, step.ran.length(), step.kernels, step.kernel_ns]
                    .map(|number| number as i64);
            insert.execute(params![
                pid,
                number,
                start,
                end,
                duration,
                kernels,
                kernel_time,
                ending,
                tid
            ])?;
        }
        Ok(())
    }

    /// Gives what was learnt of the recording, too.
    pub fn answer(mut self, recording: Recording<'_>) -> Result<(Answer, Survey), QueryError> {
        if self.tables.contains(cpu_samples::NAME) {
            self.add_cpu_samples(recording)?;
        }
        let options = Options::default();
        let files = Files::default();
        let context = Context::new(&self.survey, &options, &files, BTreeMap::new());
        self.database.fill_only(self.tables);
        let rocpd = Rocpd::in_database(&context, &self.set, self.database)?;
        let mut filler = Filler::new(&context, rocpd, &self.schema.guid, &self.views);
        if self.views[View::Operators as usize].uses_any(&[views::GPU_NS.name]) {
            filler.operator_times = operator_times::read(recording, &self.survey.view)?;
        }
        let mut router = Router::new(&context, std::slice::from_ref(&self.set));
        recording.read(|events| {
            for event in events {
                router.route(event, |item, _| filler.add(item))?;
            }
            Ok::<_, QueryError>(())
        })?;
        router.finish(|item, _| filler.add(item))?;
        let database = filler.finish(&self.views)?;
        ranks::fill(&database.connection(), &self.ranked_tables)?;
        let answer = ask(&database.connection(), self.sql).map_err(QueryError::Statement)?;
        Ok((answer, self.survey))
    }
}

fn ask(connection: &Connection, sql: &str) -> rusqlite::Result<Answer> {
    connection.pragma_update(None, "query_only", true)?;
    let mut statement = connection.prepare(sql)?;
    let columns: Vec<_> = statement.column_names().map(String::from).collect();
    let rows =
        statement.query_map([], |row| (0..columns.len()).map(|place| row.get(place)).collect());
    Ok(Answer { rows: rows?.collect::<rusqlite::Result<_>>()?, columns })
}
