//! Gives each table that names a process the process's rank as well.

use rocprof_bpf_model::{Definitions, label};
use rusqlite::{Connection, Result, params};

const RANK_OF_PID: &str = "SELECT rank FROM ranks WHERE ranks.pid";

/// rocpd's own tables stay as rocpd defines them.
fn lacking_rank(connection: &Connection, name: &str) -> Result<bool> {
    let has = "SELECT sum(name = 'pid') > sum(name = 'rank') FROM pragma_table_info(?)";
    Ok(!name.starts_with("rocpd_") && connection.query_row(has, [name], |row| row.get(0))?)
}

/// Returns the names of the real tables, whose new column is to be filled once they have their rows.
pub fn add(connection: &Connection, definitions: &Definitions) -> Result<Vec<String>> {
    connection
        .execute_batch("CREATE TABLE ranks (pid INTEGER PRIMARY KEY, rank INTEGER, host TEXT)")?;
    for process in definitions.processes.values() {
        let rank = process.label(label::RANK).and_then(|rank| rank.parse::<u32>().ok());
        let host = process.label(label::HOST).unwrap_or(&definitions.start.hostname);
        connection.execute(
            "INSERT OR REPLACE INTO ranks VALUES (?, ?, ?)",
            params![process.pid.host, rank, host],
        )?;
    }
    let mut all = connection.prepare(
        "SELECT name, sql FROM sqlite_schema WHERE type IN ('table', 'view') ORDER BY rowid",
    )?;
    let all: Vec<(String, String)> =
        all.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?.collect::<Result<_>>()?;
    let mut tables = Vec::new();
    for (name, sql) in all {
        if !lacking_rank(connection, &name)? {
            continue;
        }
        if let Some(query) = sql.strip_prefix(&format!("CREATE VIEW {name} AS")) {
            connection.execute_batch(&format!(
                "DROP VIEW {name}; CREATE VIEW {name} AS SELECT own.*, ({RANK_OF_PID} = own.pid) AS rank FROM ({query}) own"
            ))?;
        } else {
            connection.execute_batch(&format!("ALTER TABLE {name} ADD COLUMN rank INTEGER"))?;
            tables.push(name);
        }
    }
    Ok(tables)
}

pub fn fill(connection: &Connection, tables: &[String]) -> Result<()> {
    let fill = |name: &String| {
        connection.execute_batch(&format!("UPDATE {name} SET rank = ({RANK_OF_PID} = {name}.pid)"))
    };
    tables.iter().try_for_each(fill)
}
