//! The tables. `docs/fleet.md` says what their columns mean.

use crate::config::Outlet;

pub const VERSION: u32 = 1;
/// An empty table, made last, has this name and the version.
pub const VERSION_PREFIX: &str = "schema_version_";

/// A database of this version may lack this table. Agents that do not know it can write beside those that do.
pub const SUMMARIES: &str = "summaries";
/// The name of the gap that an agent leaves in `events`, when it is told to send none.
pub const ONLY_SUMMARIES: &str = "only summaries were sent, and no events";

pub const WINDOW: &str = "non_replicated_deduplication_window";
/// Those of 100 hosts in a quarter of an hour.
const REMEMBERED_INSERTS: u32 = 10_000;

const KEY: &str = "host String, sealed DateTime, batch UInt64";
/// With their other columns, in the order of `insert`, and the rest of their sorting key.
const TABLES: [(&str, &str, &str); 3] = [
    (
        "events",
        "number UInt32, start_ns UInt64, duration_ns UInt64, correlation UInt64, amount UInt64, \
         pid UInt32, tid UInt32, job String, rank String, kind String, name String, gpu String, \
         cause String, caveat String",
        ", number",
    ),
    ("batches", "first_ns UInt64, last_ns UInt64, jobs Array(String), recording String", ""),
    (
        SUMMARIES,
        "first_ns UInt64, last_ns UInt64, kernels UInt64, kernel_ns UInt64, copies UInt64, copy_ns UInt64, \
         collectives UInt64, collective_ns UInt64, pid UInt32, has_events UInt8, job String, rank String, gpu String, \
         kinds Array(String), names Array(String), counts Array(UInt64), totals_ns Array(UInt64)",
        "",
    ),
];

pub fn column_names(table: &str) -> String {
    let own = TABLES.iter().filter(|row| row.0 == table).flat_map(|row| row.1.split(", "));
    KEY.split(", ")
        .chain(own)
        .filter_map(|column| column.split(' ').next())
        .collect::<Vec<_>>()
        .join(", ")
}

/// Those that hold the rows. On a cluster, the ones with the plain names only spread them.
pub fn stored_tables(config: &Outlet) -> [String; 3] {
    TABLES.map(
        |(name, ..)| if config.cluster.is_some() { format!("{name}_local") } else { name.into() },
    )
}

/// Makes a plain table drop an insert whose token it has seen.
pub fn remembering(table: &str) -> String {
    format!("ALTER TABLE {table} MODIFY SETTING {WINDOW} = {REMEMBERED_INSERTS}")
}

pub fn statements(config: &Outlet, has_ttl: bool) -> Vec<String> {
    let Outlet { database, cluster, retention_days, .. } = config;
    let everywhere =
        cluster.as_ref().map_or(String::new(), |cluster| format!(" ON CLUSTER `{cluster}`"));
    let table = |name: &str, columns: &str, engine: &str| {
        format!(
            "CREATE TABLE IF NOT EXISTS `{database}`.{name}{everywhere} ({columns})\nENGINE = {engine}"
        )
    };
    let mut statements = vec![format!("CREATE DATABASE IF NOT EXISTS `{database}`{everywhere}")];
    for ((name, columns, order), stored) in TABLES.into_iter().zip(stored_tables(config)) {
        let columns = &format!("{KEY}, {columns}");
        let mut engine = match cluster {
            Some(_) => format!(
                "ReplicatedMergeTree('/clickhouse/tables/{{shard}}/{database}/{name}', '{{replica}}')"
            ),
            None => "MergeTree".into(),
        };
        engine +=
            &format!(" PARTITION BY toYYYYMMDD(sealed) ORDER BY (host, sealed, batch{order})");
        engine.extend(has_ttl.then(|| format!(" TTL sealed + INTERVAL {retention_days} DAY")));
        // A row of `batches` may have megabytes, and a granule is read whole.
        let granule = if name == "batches" { 4 } else { 8192 };
        engine += &format!(" SETTINGS index_granularity = {granule}");
        engine.extend(has_ttl.then_some(", ttl_only_drop_parts = 1"));
        statements.push(table(&stored, columns, &engine));
        let spread = |cluster| {
            format!("Distributed('{cluster}', '{database}', '{stored}', cityHash64(host))")
        };
        statements.extend(cluster.as_ref().map(|cluster| table(name, columns, &spread(cluster))));
    }
    statements.push(table(&format!("{VERSION_PREFIX}{VERSION}"), "nothing UInt8", "Null"));
    statements
}
