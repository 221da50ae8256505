//! Questions to the fleet's tables.
//!
//! - `ranks`: those about a job's ranks.

mod ranks;

use std::io::{BufRead, BufReader, Read, Write};

use anyhow::{Context, Result, ensure};
use rocprof_bpf_analysis::hosts::{Alignment, Joiner, Window};
use rocprof_bpf_model::{
    Event, Start, Time,
    recording::{Reader, Writer},
};
use serde::{Deserialize, Deserializer, Serialize};

pub use ranks::Comparison;

pub use crate::clickhouse::schema::statements as schema;
use crate::{
    clickhouse::{
        Store, quoted,
        schema::{ONLY_SUMMARIES, SUMMARIES},
    },
    config::Outlet,
    flight::Request,
};

/// Counts are asked for as floating point, because ClickHouse puts 64-bit numbers in quotes.
fn whole<'a, D: Deserializer<'a>>(input: D) -> Result<u64, D::Error> {
    f64::deserialize(input).map(|number| number as u64)
}
#[derive(Serialize, Deserialize)]
pub struct KernelTotal {
    pub name: String,
    pub total_ns: f64,
    pub mean_ns: f64,
    pub max_ns: f64,
    #[serde(rename(deserialize = "runs"))]
    #[serde(deserialize_with = "whole")]
    pub count: u64,
    pub hosts: u32,
}

#[derive(Serialize, Deserialize)]
pub struct JobTotal {
    pub job: String,
    pub hosts: u32,
    #[serde(deserialize_with = "whole")]
    pub kernels: u64,
    pub kernel_ns: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Missing {
    pub host: String,
    #[serde(rename(deserialize = "name"))]
    pub reason: String,
    #[serde(deserialize_with = "whole")]
    pub lost_events: u64,
}

pub struct Fleet {
    store: Store,
    request: Request,
    has_summaries: bool,
}

impl Fleet {
    pub fn open(config: &Outlet, request: Request) -> Result<Self> {
        let store = Store::new(config, crate::remote::Timeouts::QUERY)?;
        ensure!(
            store.check_version()?,
            "no agent has written to the database {}: give its --database",
            config.database
        );
        Ok(Self { has_summaries: store.has_summaries()?, store, request })
    }

    /// Nothing is sealed before it happens, and that is what the tables are sorted by.
    fn recent(&self, table: &str) -> String {
        format!(
            "{} WHERE sealed >= toDateTime({})",
            self.store.table(table),
            self.request.from / 1_000_000_000
        )
    }

    fn of_job(&self) -> String {
        self.request.job.as_ref().map_or(String::new(), |job| format!(" AND job = {}", quoted(job)))
    }

    /// `joined` follows the table's name.
    fn summaries(&self, joined: &str) -> String {
        let Request { from, to, .. } = &self.request;
        format!(
            "{} AND last_ns >= {from} AND first_ns <= {to}{}",
            self.recent(&format!("{SUMMARIES} {joined}")),
            self.of_job()
        )
    }

    fn timed(&self, kinds: &str) -> String {
        let Request { from, to, .. } = &self.request;
        let of_job = self.of_job();
        format!(
            "{} AND start_ns >= {from} AND start_ns <= {to} AND kind IN ({kinds}) AND caveat = ''{of_job}",
            self.recent("events")
        )
    }

    fn batches(&self) -> String {
        format!(
            "{} AND last_ns >= {} AND first_ns <= {}",
            self.recent("batches"),
            self.request.from,
            self.request.to
        )
    }

    /// A condition that holds on the hosts that ran the job.
    fn its_hosts(&self) -> String {
        let hosts = |job: &String| {
            format!(
                "host GLOBAL IN (SELECT host FROM {} AND has(jobs, {}))",
                self.batches(),
                quoted(job)
            )
        };
        self.request.job.as_ref().map_or("1".into(), hosts)
    }

    pub fn jobs(&self, limit: usize) -> Result<Vec<JobTotal>> {
        let mut of_hosts = format!(
            "SELECT job, host, countIf(kind = 'kernel') AS runs, sumIf(duration_ns, kind = 'kernel') AS spent \
             FROM {} GROUP BY job, host",
            self.timed("'kernel', 'call'")
        );
        if self.has_summaries {
            of_hosts += &format!(
                " UNION ALL SELECT job, host, sum(kernels + collectives) AS runs, sum(kernel_ns + collective_ns) AS spent \
                 FROM {} AND has_events = 0 GROUP BY job, host",
                self.summaries("")
            );
        }
        self.store.rows(&format!(
            "SELECT job, toUInt32(uniqExact(host)) AS hosts, toFloat64(sum(runs)) AS kernels, toFloat64(sum(spent)) AS kernel_ns \
             FROM ({of_hosts}) GROUP BY job ORDER BY kernel_ns DESC, job LIMIT {limit}"
        ))
    }

    pub fn kernels(&self, limit: usize) -> Result<Vec<KernelTotal>> {
        self.store.rows(&format!(
            "SELECT name, toFloat64(sum(duration_ns)) AS total_ns, avg(duration_ns) AS mean_ns, \
             toFloat64(max(duration_ns)) AS max_ns, toFloat64(count()) AS runs, toUInt32(uniqExact(host)) AS hosts \
             FROM {} GROUP BY name ORDER BY total_ns DESC, name LIMIT {limit}",
            self.timed("'kernel'")
        ))
    }

    /// What an answer lacks.
    pub fn missing(&self, needs_events: bool) -> Result<Vec<Missing>> {
        let harmless = if needs_events {
            String::new()
        } else {
            format!(" AND name != {}", quoted(ONLY_SUMMARIES))
        };
        let Request { from, to, job } = &self.request;
        let of_job =
            job.as_ref().map_or(String::new(), |job| format!(" AND job IN ('', {})", quoted(job)));
        self.store.rows(&format!(
            "SELECT host, name, toFloat64(sum(amount)) AS lost_events FROM {} AND kind = 'gap' \
             AND start_ns + duration_ns >= {from} AND start_ns <= {to}{of_job}{harmless} AND {} \
             GROUP BY host, name ORDER BY lost_events DESC, host, name LIMIT 1000",
            self.recent("events"),
            self.its_hosts()
        ))
    }

    /// Writes one recording of all the hosts, whose times are nanoseconds since 1970.
    pub fn trace(&self, output: impl Write) -> Result<()> {
        #[derive(Deserialize)]
        struct Listed {
            host: String,
            id: String,
            second: u32,
        }
        let listed: Vec<Listed> = self.store.rows(&format!(
            "SELECT DISTINCT host, toString(batch) AS id, toUInt32(sealed) AS second FROM {} AND {} ORDER BY host, id",
            self.batches(),
            self.its_hosts()
        ))?;
        ensure!(
            !listed.is_empty(),
            "nothing is stored of that job at that time: `rocprof-bpf fleet jobs` lists what is"
        );
        // One by one, so that the server need not sort them.
        let fetch = |Listed { host, id, second }: &Listed| {
            let table = self.store.table("batches");
            let host = quoted(host);
            let id = id.parse::<u64>()?;
            let place = format!("host = {host} AND sealed = toDateTime({second}) AND batch = {id}");
            let reply = self.store.stream(&format!(
                "SELECT recording FROM {table} WHERE {place} LIMIT 1 FORMAT RowBinary"
            ))?;
            let mut reply = BufReader::new(reply);
            let length = prost::encoding::decode_varint(&mut reply.fill_buf()?)
                .context("a batch has expired: try again")?;
            reply.consume(prost::encoding::encoded_len_varint(length));
            anyhow::Ok(Reader::new(reply.take(length))?)
        };
        let Request { from, to, job } = self.request.clone();
        let Some(Event::Start(first)) = fetch(&listed[0])?.next().transpose()? else {
            anyhow::bail!("a stored batch is damaged: choose a time that leaves it out")
        };
        let start =
            Start { time: Time(from), unix_nanoseconds: from, hostname: "fleet".into(), ..first };
        let mut writer = Writer::new(output)?;
        let mut joiner =
            Joiner::new(start, Window { from, to, job, expects_all: true }, true, |event| {
                writer.write(event)
            })?;
        listed
            .iter()
            .try_for_each(|batch| anyhow::Ok(joiner.add(fetch(batch)?, Alignment::default())?))?;
        joiner.finish()?;
        Ok(writer.flush()?)
    }
}
