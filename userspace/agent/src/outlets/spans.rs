//! Sends a batch as OTLP spans, over HTTP in protobuf.
//!
//! A call and the GPU work that it caused are one trace. Ids depend only on the event, so a batch
//! that is sent twice gives the same spans.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    io::{Read, Write},
};

use anyhow::Result;
use flate2::{Compression, write::GzEncoder};
use prost::Message;
use rocprof_bpf_analysis::Catalogue;
use rocprof_bpf_model::{Event, GapReason, Process, ProcessId, arguments, label};

use super::{
    batch::Batch,
    courier::Destination,
    otlp::{self, KeyValue, Span},
};
use crate::remote::{Refusal, Remote};

/// Collectors take 4 MiB at once unless they are told otherwise.
const REQUEST_BYTES: usize = 2 << 20;
const RESOURCE_KEYS: [(&str, &str); 10] = [
    (label::USER, "process.owner"),
    (label::CONTAINER_ID, "container.id"),
    (label::CONTAINER, "container.name"),
    (label::IMAGE, "container.image.name"),
    (label::POD, "k8s.pod.name"),
    (label::POD_UID, "k8s.pod.uid"),
    (label::NAMESPACE, "k8s.namespace.name"),
    (label::CGROUP, "process.linux.cgroup"),
    (label::SLURM_JOB, "rocprof.slurm_job"),
    (label::RANK, "rocprof.rank"),
];

pub struct Spans(pub Remote);

fn resource(host: &str, process: Option<&Process>) -> otlp::Resource {
    let service = process.map_or("rocprof-bpf".into(), Process::job);
    let mut attributes =
        vec![KeyValue::text("host.name", host), KeyValue::text("service.name", service)];
    if let Some(process) = process {
        attributes.push(KeyValue::number("process.pid", process.pid.host.into()));
        attributes.push(KeyValue::text("process.executable.name", &process.name));
        attributes.extend(
            RESOURCE_KEYS
                .iter()
                .filter_map(|(label, key)| Some(KeyValue::text(key, process.label(label)?))),
        );
        let in_pod = process.label(label::POD).and(process.label(label::CONTAINER));
        attributes.extend(in_pod.map(|name| KeyValue::text("k8s.container.name", name)));
    }
    otlp::Resource { attributes }
}

fn id_of(what: impl Hash) -> [u8; 8] {
    let mut hasher = DefaultHasher::new();
    what.hash(&mut hasher);
    (hasher.finish() | 1).to_be_bytes()
}

fn span_of(
    event: &Event,
    process: Option<&Process>,
    batch: &Batch,
    catalogue: &Catalogue,
) -> Option<Span> {
    let (definitions, mut extent) = (&catalogue.definitions, event.extent()?);
    let mut span =
        Span { name: catalogue.name(event).into(), kind: otlp::INTERNAL, ..Span::default() };
    let (mut attributes, mut timing, mut correlation) = (Vec::new(), None, None);
    let kind = match event {
        Event::Call(call) => {
            let function = definitions.functions.get(&call.function)?;
            let words = arguments::of(call, function, definitions);
            attributes.extend(
                words.map(|(name, value)| {
                    KeyValue::text(&format!("rocprof.argument.{name}"), value)
                }),
            );
            span.status =
                arguments::is_error(call, function).then_some(otlp::Status { code: otlp::ERROR });
            correlation = Some(call.correlation);
            "call"
        }
        Event::Marker(marker) => {
            correlation = Some(marker.correlation);
            "marker"
        }
        Event::Dispatch(it) => {
            attributes.extend([
                KeyValue::text("rocprof.gpu", catalogue.gpu(it.agent)),
                KeyValue::number("rocprof.queue", it.queue.into()),
            ]);
            timing = Some(it.timing);
            "kernel"
        }
        Event::Copy(it) => {
            attributes.extend([
                KeyValue::text("rocprof.gpu", catalogue.gpu_of_copy(it)),
                KeyValue::number("rocprof.bytes", it.bytes),
            ]);
            timing = Some(it.timing);
            "copy"
        }
        Event::Gap(gap) => {
            span.name = gap.reason.to_string();
            "gap"
        }
        Event::Loss(loss) => {
            span.name = format!("{} events were lost", loss.calls.saturating_add(loss.activities));
            "gap"
        }
        _ => return None,
    };
    let owner = (&batch.start.hostname, batch.trace, process.map(|it| it.id));
    let cause = event
        .origin()
        .and_then(|it| it.root_cause.or(it.cause))
        .map(|it| id_of((owner, it.correlation)));
    let ran = timing.map(|it| it.span_or(extent.start));
    let own = correlation.map_or_else(
        || id_of((owner, event.thread(), extent.start, extent.nanoseconds, &span.name)),
        |it| id_of((owner, it)),
    );
    extent = ran.unwrap_or(extent);
    attributes.push(KeyValue::text("rocprof.kind", kind));
    attributes
        .extend(timing.and_then(|it| it.caveat()).map(|it| KeyValue::text("rocprof.caveat", it)));
    attributes.extend(event.is_unfinished().then(|| KeyValue::number("rocprof.unfinished", 1)));
    let thread = event.thread().and_then(|id| definitions.threads.get(&id));
    attributes.extend(thread.map(|it| KeyValue::number("thread.id", it.tid.host.into())));
    Some(Span {
        trace_id: [id_of(owner), cause.unwrap_or(own)].concat(),
        span_id: own.into(),
        parent_span_id: cause.map(Vec::from).unwrap_or_default(),
        start: batch.start.unix(extent.start),
        end: batch.start.unix(extent.end()),
        attributes,
        ..span
    })
}

type Pending = BTreeMap<Option<ProcessId>, (otlp::Resource, Vec<Span>)>;

impl Spans {
    /// Returns how many were refused for good.
    fn send(&self, pending: Pending) -> Result<u64> {
        let count = pending.values().map(|(_, spans)| spans.len() as u64).sum();
        if count == 0 {
            return Ok(0);
        }
        let mut body = GzEncoder::new(Vec::new(), Compression::fast());
        body.write_all(&otlp::Request::of(pending.into_values()).encode_to_vec())?;
        let headers = [("Content-Type", "application/x-protobuf"), ("Content-Encoding", "gzip")];
        let path = if self.0.url.ends_with("/v1/traces") { "" } else { "/v1/traces" };
        match self.0.post(path, &[], &headers, &body.finish()?) {
            Ok(reply) => {
                let mut bytes = Vec::new();
                reply.take(1 << 16).read_to_end(&mut bytes)?;
                let partial =
                    otlp::Response::decode(&bytes[..]).ok().and_then(|it| it.partial_success);
                Ok(partial.map_or(0, |it| it.rejected_spans.min(count)))
            }
            // Any other refusal can be put right at one end or the other, so the spool waits.
            Err(error)
                if error
                    .downcast_ref::<Refusal>()
                    .is_some_and(|it| [400, 413].contains(&it.status)) =>
            {
                log::error!(spans = count, error:% = format!("{error:#}"); "spans were refused");
                Ok(count)
            }
            Err(error) => Err(error),
        }
    }
}

impl Destination for Spans {
    fn deliver(&mut self, batch: &Batch) -> Result<u64> {
        let (mut pending, mut bytes, mut refused, start) = (Pending::new(), 0, 0, &batch.start);
        let mut add = |event: &Event, process: Option<&Process>, catalogue: &Catalogue| {
            let Some(span) = span_of(event, process, batch, catalogue) else { return Ok(()) };
            bytes += span.encoded_len();
            let entry = pending.entry(process.map(|it| it.id));
            entry.or_insert_with(|| (resource(&start.hostname, process), Vec::new())).1.push(span);
            if bytes >= REQUEST_BYTES {
                (refused, bytes) = (refused + self.send(std::mem::take(&mut pending))?, 0);
            }
            Ok(())
        };
        if let Some(since) = batch.gap_since {
            let span = rocprof_bpf_model::Span::between(start.time_at(since), start.time);
            let reason = GapReason::NotKept { host: start.hostname.clone() };
            add(
                &Event::Gap(rocprof_bpf_model::Gap { process: None, span, reason }),
                None,
                &Catalogue::default(),
            )?;
        }
        batch.each(add)?;
        Ok(refused + self.send(pending)?)
    }
}
