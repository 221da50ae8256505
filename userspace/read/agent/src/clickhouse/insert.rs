//! Rows in ClickHouse's `RowBinary`, in the order of the schema's columns.

use std::{
    borrow::Cow,
    io::{self, Write},
};

use flate2::{Compression, write::GzEncoder};
use prost::encoding::encode_varint;

/// Says which batch a row is from.
pub struct Key<'a> {
    pub host: &'a str,
    /// In seconds since 1970.
    pub sealed: u32,
    /// When it was opened, in nanoseconds since 1970.
    pub batch: u64,
}

#[derive(Default)]
pub struct Row<'a> {
    pub start_ns: u64,
    pub duration_ns: u64,
    pub correlation: u64,
    pub amount: u64,
    pub pid: u32,
    pub tid: u32,
    pub job: &'a str,
    pub rank: &'a str,
    pub kind: &'a str,
    pub name: Cow<'a, str>,
    pub gpu: &'a str,
    pub cause: &'a str,
    pub caveat: &'a str,
}

/// How often something ran, and for how many nanoseconds in all.
pub type Total = [u64; 2];

/// What one process did on its GPUs in one batch.
#[derive(Default)]
pub struct Summary {
    pub kernels: Total,
    pub copies: Total,
    pub collectives: Total,
    pub pid: u32,
    pub job: String,
    pub rank: String,
    pub gpu: String,
    /// Those that took most time, each with its kind and its name.
    pub costliest: Vec<(&'static str, String, Total)>,
}

#[derive(Default)]
pub struct Insert {
    /// The numbers of its first and last event.
    pub numbers: Option<(u32, u32)>,
    plain: Vec<u8>,
    packed: Option<GzEncoder<Vec<u8>>>,
}

impl Insert {
    fn text(&mut self, bytes: &[u8]) {
        encode_varint(bytes.len() as u64, &mut self.plain);
        self.plain.extend_from_slice(bytes);
    }

    fn key(&mut self, key: &Key<'_>) {
        self.text(key.host.as_bytes());
        self.plain.extend(key.sealed.to_le_bytes());
        self.plain.extend(key.batch.to_le_bytes());
    }

    fn pack(&mut self, at_least: usize) -> io::Result<()> {
        if self.plain.len() >= at_least {
            let packed =
                self.packed.get_or_insert_with(|| GzEncoder::new(Vec::new(), Compression::fast()));
            packed.write_all(&self.plain)?;
            self.plain.clear();
        }
        Ok(())
    }

    pub fn event(&mut self, key: &Key<'_>, number: u32, row: &Row<'_>) -> io::Result<()> {
        self.numbers.get_or_insert((number, number)).1 = number;
        self.key(key);
        self.plain.extend(number.to_le_bytes());
        self.plain.extend_from_slice(
            [row.start_ns, row.duration_ns, row.correlation, row.amount]
                .map(u64::to_le_bytes)
                .as_flattened(),
        );
        self.plain.extend_from_slice([row.pid, row.tid].map(u32::to_le_bytes).as_flattened());
        for text in [row.job, row.rank, row.kind, &row.name, row.gpu, row.cause, row.caveat] {
            self.text(text.as_bytes());
        }
        self.pack(1 << 16)
    }

    fn list<T>(&mut self, items: &[T], mut write: impl FnMut(&mut Self, &T)) {
        encode_varint(items.len() as u64, &mut self.plain);
        items.iter().for_each(|item| write(self, item));
    }

    pub fn summary(
        &mut self,
        key: &Key<'_>,
        first_and_last: [u64; 2],
        has_events: bool,
        summary: &Summary,
    ) -> io::Result<()> {
        self.key(key);
        let numbers = [first_and_last, summary.kernels, summary.copies, summary.collectives];
        self.plain.extend(numbers.as_flattened().iter().flat_map(|number| number.to_le_bytes()));
        self.plain.extend(summary.pid.to_le_bytes());
        self.plain.push(has_events.into());
        [&summary.job, &summary.rank, &summary.gpu]
            .iter()
            .for_each(|text| self.text(text.as_bytes()));
        self.list(&summary.costliest, |insert, (kind, ..)| insert.text(kind.as_bytes()));
        self.list(&summary.costliest, |insert, (_, name, _)| insert.text(name.as_bytes()));
        self.list(&summary.costliest, |insert, (.., [count, _])| {
            insert.plain.extend(count.to_le_bytes())
        });
        self.list(&summary.costliest, |insert, (.., [_, time])| {
            insert.plain.extend(time.to_le_bytes())
        });
        self.pack(1 << 16)
    }

    pub fn batch(
        &mut self,
        key: &Key<'_>,
        first_and_last: [u64; 2],
        jobs: &[String],
        recording: &[u8],
    ) -> io::Result<()> {
        self.key(key);
        self.plain.extend_from_slice(first_and_last.map(u64::to_le_bytes).as_flattened());
        self.list(jobs, |insert, job| insert.text(job.as_bytes()));
        self.text(recording);
        self.pack(1)
    }

    /// In gzip. `None` if there is no row.
    pub fn finish(mut self) -> io::Result<Option<Vec<u8>>> {
        self.pack(1)?;
        self.packed.map(GzEncoder::finish).transpose()
    }
}
