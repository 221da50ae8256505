//! The fleet's tables, through ClickHouse's HTTP interface. All SQL here runs from version 18.16 on.
//!
//! - `schema`: the tables. `insert`: their rows, in bytes.

mod insert;
pub mod schema;

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Context, Result, ensure};
pub use insert::{Insert, Key, Row, Summary, Total};
use serde::de::DeserializeOwned;

use crate::{
    config::Outlet,
    remote::{Remote, Timeouts},
};

/// As a string in SQL.
pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"))
}

const TOKEN: &str = "insert_deduplication_token";
/// What storing each event once takes, on the servers that have the token: 22.2 and later.
const SETTINGS: [(&str, &str); 3] = [
    // The rows of an asynchronous insert could still be on their way when they are counted.
    ("async_insert", "0"),
    ("insert_deduplicate", "1"),
    // In ClickHouse Cloud, a replica catches up with the others before it counts.
    ("select_sequential_consistency", "1"),
];

pub struct Store {
    remote: Remote,
    config: Outlet,
    /// Known once it is prepared.
    has_tokens: bool,
}

impl Store {
    pub fn new(config: &Outlet, timeouts: Timeouts) -> Result<Self> {
        config.check()?;
        Ok(Self {
            remote: Remote::new(config, timeouts)?,
            config: config.clone(),
            has_tokens: false,
        })
    }

    pub fn table(&self, name: &str) -> String {
        format!("`{}`.{name}", self.config.database)
    }

    pub fn stream(&self, sql: &str) -> Result<impl Read + use<>> {
        self.remote.post("/", &[], &[], sql.as_bytes())
    }

    fn text(&self, sql: &str) -> Result<String> {
        Ok(io::read_to_string(self.stream(sql)?)?.trim().into())
    }

    pub fn rows<T: DeserializeOwned>(&self, sql: &str) -> Result<Vec<T>> {
        let lines = BufReader::new(self.stream(&format!("{sql} FORMAT JSONEachRow"))?).lines();
        let row = |line: String| {
            serde_json::from_str(&line).with_context(|| format!("ClickHouse said: {line:.300}"))
        };
        lines.map(|line| row(line?)).collect()
    }

    fn table_names(&self) -> Result<String> {
        let database = quoted(&self.config.database);
        self.text(&format!("SELECT name FROM system.tables WHERE database = {database}"))
    }

    pub fn has_summaries(&self) -> Result<bool> {
        Ok(self.table_names()?.lines().any(|name| name == schema::SUMMARIES))
    }

    /// Says whether the tables are there.
    pub fn check_version(&self) -> Result<bool> {
        let own = schema::VERSION;
        let names = self.table_names()?;
        let Some(theirs) = names
            .lines()
            .filter_map(|name| name.strip_prefix(schema::VERSION_PREFIX)?.parse::<u32>().ok())
            .max()
        else {
            return Ok(false);
        };
        ensure!(
            theirs <= own,
            "the database has schema {theirs}, and this release knows up to {own}: upgrade rocprof-bpf"
        );
        Ok(true)
    }

    /// Makes the tables if they are missing, and drops old days where the server will not.
    pub fn prepare(&mut self) -> Result<()> {
        let known = format!("SELECT name FROM system.settings WHERE name = '{TOKEN}'");
        self.has_tokens = !self.text(&known)?.is_empty();
        let version = self.text("SELECT version()")?;
        let has_ttl = version
            .split('.')
            .next()
            .and_then(|major| major.parse::<u32>().ok())
            .is_some_and(|version| version >= 20);
        let create = || {
            schema::statements(&self.config, has_ttl)
                .iter()
                .try_for_each(|statement| self.text(statement).map(drop))
        };
        if !self.check_version()? {
            create()?;
        } else if !self.has_summaries()?
            && let Err(error) = create()
        {
            // The agent may have no right to make tables. Its events are then enough.
            ensure!(
                self.config.events,
                "cannot make the table of summaries: run `rocprof-bpf fleet schema`: {error:#}"
            );
            log::warn!(error:% = format!("{error:#}"); "cannot make the table of summaries");
        }
        let tables = self.table_names()?;
        let is_there = |table: &String| tables.lines().any(|name| name == table);
        if self.has_tokens {
            self.remember_tokens()?;
        }
        for table in schema::stored_tables(&self.config)
            .into_iter()
            .filter(|table| !has_ttl && is_there(table))
        {
            let table = self.table(&table);
            let days = self.config.retention_days;
            let old = self.text(&format!("SELECT DISTINCT toYYYYMMDD(sealed) FROM {table} WHERE sealed < toDateTime(today() - {days})"))?;
            for day in old.lines().filter_map(|line| line.parse::<u32>().ok()) {
                self.text(&format!("ALTER TABLE {table} DROP PARTITION {day}"))?;
            }
        }
        Ok(())
    }

    /// A replicated table remembers its last inserts by itself. A plain one must be told to.
    fn remember_tokens(&self) -> Result<()> {
        let database = quoted(&self.config.database);
        let forgetful = self.text(&format!(
            "SELECT name FROM system.tables WHERE database = {database} AND engine = 'MergeTree' \
             AND engine_full NOT LIKE '%{}%'",
            schema::WINDOW
        ))?;
        for table in schema::stored_tables(&self.config) {
            if !forgetful.lines().any(|name| name == table) {
                continue;
            }
            // The agent may have no right to alter it. On one server, counting is then enough.
            let statement = schema::remembering(&self.table(&table));
            if let Err(error) = self.text(&statement) {
                log::warn!(statement:%, error:% = format!("{error:#}"); "cannot turn deduplication on");
            }
        }
        Ok(())
    }

    /// Every request about a batch has one id, so the server refuses to count its rows while an
    /// insert that was given up on is still running.
    fn about(
        &self,
        key: &Key<'_>,
        sql: &str,
        token: Option<&str>,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<String> {
        let id = format!("rocprof-bpf {} {}", key.host, key.batch);
        let mut query = vec![("query", sql), ("query_id", &id)];
        query.extend(self.config.cluster.as_ref().map(|_| ("insert_distributed_sync", "1")));
        if self.has_tokens {
            query.extend(SETTINGS);
            query.extend(token.map(|token| (TOKEN, token)));
        }
        Ok(io::read_to_string(self.remote.post("/", &query, headers, body)?)?)
    }

    pub fn count(&self, table: &str, key: &Key<'_>) -> Result<u32> {
        let table = self.table(table);
        let host = quoted(key.host);
        let Key { sealed, batch, .. } = key;
        let sql = format!(
            "SELECT count() FROM {table} WHERE host = {host} AND sealed = toDateTime({sealed}) AND batch = {batch}"
        );
        self.about(key, &sql, None, &[], &[])?.trim().parse().context("ClickHouse gave no count")
    }

    pub fn insert(&self, table: &str, key: &Key<'_>, insert: Insert) -> Result<()> {
        let (first, last) = insert.numbers.unwrap_or_default();
        let token = format!("{} {} {first}-{last}", key.host, key.batch);
        let Some(body) = insert.finish()? else { return Ok(()) };
        let sql = format!(
            "INSERT INTO {} ({}) FORMAT RowBinary",
            self.table(table),
            schema::column_names(table)
        );
        self.about(key, &sql, Some(&token), &[("Content-Encoding", "gzip")], &body).map(drop)
    }
}
