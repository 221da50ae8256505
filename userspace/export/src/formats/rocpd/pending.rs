//! The rows that wait to go into one table. A statement for each would cost more than its row.

use std::ops::Range;

use rusqlite::{
    Connection, Result, ToSql,
    types::{ToSqlOutput, Value, ValueRef},
};

const ROWS_PER_STATEMENT: usize = 128;

enum Cell {
    Null,
    Integer(i64),
    /// In the rows' text.
    Text(Range<usize>),
    Other(Value),
}

pub struct PendingRows {
    pub target: &'static str,
    beginning: String,
    columns: usize,
    /// For as many rows as usually go at once.
    full_statement: String,
    cells: Vec<Cell>,
    text: Vec<u8>,
    rows_so_far: i64,
}

fn statement(beginning: &str, columns: usize, rows: usize) -> String {
    let row = format!("({})", vec!["?"; columns].join(","));
    format!("{beginning}{}", vec![row; rows].join(","))
}

impl PendingRows {
    /// `suffix` ends the table's real name.
    pub fn new(target: &'static str, suffix: &str, columns: usize) -> Self {
        // With FAIL, SQLite keeps no journal by which to undo the statement's earlier rows.
        let beginning = format!("INSERT OR FAIL INTO {} VALUES ", target.replacen('(', &format!("{suffix}("), 1));
        let full_statement = statement(&beginning, columns, ROWS_PER_STATEMENT);
        Self { target, beginning, columns, full_statement, cells: Vec::new(), text: Vec::new(), rows_so_far: 0 }
    }

    /// Returns how many rows have been added so far.
    pub fn add(&mut self, values: &[&dyn ToSql], connection: &Connection) -> Result<i64> {
        for value in values {
            let cell = match value.to_sql()? {
                ToSqlOutput::Owned(Value::Integer(number)) => Cell::Integer(number),
                ToSqlOutput::Borrowed(ValueRef::Text(text)) => {
                    self.text.extend_from_slice(text);
                    Cell::Text(self.text.len() - text.len()..self.text.len())
                }
                ToSqlOutput::Owned(Value::Null) => Cell::Null,
                ToSqlOutput::Owned(other) => Cell::Other(other),
                #[expect(clippy::wildcard_enum_match_arm, reason = "the library's list is open")]
                _ => return Err(rusqlite::Error::InvalidQuery),
            };
            self.cells.push(cell);
        }
        if self.cells.len() == self.columns * ROWS_PER_STATEMENT {
            self.write(connection)?;
        }
        self.rows_so_far += 1;
        Ok(self.rows_so_far)
    }

    pub fn write(&mut self, connection: &Connection) -> Result<()> {
        let mut statement = match self.cells.len() / self.columns {
            0 => return Ok(()),
            ROWS_PER_STATEMENT => connection.prepare_cached(&self.full_statement)?,
            rows => connection.prepare_cached(&statement(&self.beginning, self.columns, rows))?,
        };
        for (place, cell) in (1..).zip(self.cells.drain(..)) {
            let value = match &cell {
                Cell::Null => ValueRef::Null,
                Cell::Integer(number) => ValueRef::Integer(*number),
                Cell::Text(range) => ValueRef::Text(&self.text[range.clone()]),
                Cell::Other(value) => value.into(),
            };
            statement.raw_bind_parameter(place, ToSqlOutput::Borrowed(value))?;
        }
        self.text.clear();
        statement.raw_execute().map(drop)
    }
}
