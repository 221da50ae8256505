//! The metrics' names and labels.

use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType,
};
use rocprof_bpf_model::{CallCounts, LATENCY_BUCKETS, latency_bound};
use rustix::time::{ClockId, clock_gettime};

use super::{health::OutletHealth, scrapers::News, series::Series, sums::Sums};

const TRIGGERS: [&str; 8] =
    ["api-error", "crash", "fault", "hang", "out-of-memory", "reset", "slow-call", "slow-kernel"];

enum Sample {
    Number(f64),
    Latencies(CallCounts),
}

fn seconds(nanoseconds: u64) -> Sample {
    Sample::Number(nanoseconds as f64 / 1e9)
}

fn number(count: u64) -> Sample {
    Sample::Number(count as f64)
}

fn scaled(help: &str) -> String {
    format!(
        "{help} It is scaled up from windows while estimated_kernels_total or estimated_copies_total grows."
    )
}

fn histogram(counts: &CallCounts) -> Histogram {
    let mut histogram = Histogram::default();
    let mut so_far = 0;
    let buckets = (0..LATENCY_BUCKETS - 1).map(|index| {
        let mut bucket = Bucket::default();
        so_far += counts.by_latency[index];
        bucket.set_cumulative_count(so_far);
        bucket.set_upper_bound(latency_bound(index) as f64 / 1e9);
        bucket
    });
    histogram.set_bucket(buckets.collect());
    histogram.set_sample_count(counts.calls());
    histogram.set_sample_sum(counts.nanoseconds as f64 / 1e9);
    histogram
}

struct Page {
    families: Vec<MetricFamily>,
    news: Option<News>,
}

/// Every series has a place for a rank and a pod, and most have neither.
fn is_shown((name, value): &(&str, &str)) -> bool {
    !(value.is_empty() && ["rank", "pod"].contains(name))
}

impl Page {
    /// `heading` is the name and then the labels' names. A name that ends in `_total` is a counter's.
    fn add<'a>(
        &mut self,
        heading: &str,
        help: &str,
        rows: impl IntoIterator<Item = (Vec<&'a str>, Sample)>,
    ) {
        let mut words = heading.split(' ');
        let mut family = MetricFamily::default();
        let name = words.next().unwrap_or_default();
        family.set_name(format!("rocprof_bpf_{name}"));
        family.set_help(help.into());
        for (values, sample) in rows {
            let labels = words.clone().zip(values).filter(is_shown).map(|(name, value)| {
                let mut pair = LabelPair::default();
                pair.set_name(name.into());
                pair.set_value(value.replace(char::is_control, "\u{fffd}"));
                pair
            });
            let mut metric = Metric::from_label(labels.collect());
            family.set_field_type(match sample {
                Sample::Latencies(counts) => {
                    metric.set_histogram(histogram(&counts));
                    MetricType::HISTOGRAM
                }
                Sample::Number(value) if name.ends_with("_total") => {
                    let mut counter = Counter::default();
                    counter.set_value(value);
                    metric.set_counter(counter);
                    MetricType::COUNTER
                }
                Sample::Number(value) => {
                    let mut gauge = Gauge::default();
                    gauge.set_value(value);
                    metric.set_gauge(gauge);
                    MetricType::GAUGE
                }
            });
            family.mut_metric().push(metric);
        }
        if !family.mut_metric().is_empty() {
            self.families.push(family);
        }
    }

    fn series<const LABELS: usize, T: Default>(
        &mut self,
        heading: &str,
        help: &str,
        series: &Series<LABELS, T>,
        sample: impl Fn(&T) -> Sample,
    ) {
        let name = heading.split(' ').next().unwrap_or_default();
        let zero = T::default();
        let counts_up = name.ends_with("_total") || matches!(sample(&zero), Sample::Latencies(_));
        let news = self.news.filter(|_| counts_up);
        let rows = series.iter().map(|(labels, replica, one)| {
            let replica = replica.into_iter().flat_map(|replica| [&replica.rank, &replica.pod]);
            let values = labels.iter().chain(replica).map(|label| &label[..]).collect();
            let is_new = news.is_some_and(|news| news.has(one.born));
            (values, sample(if is_new { &zero } else { &one.value }))
        });
        self.add(&format!("{heading} rank pod"), help, rows);
    }

    fn single(&mut self, name: &str, help: &str, sample: Sample) {
        self.add(name, help, [(Vec::new(), sample)]);
    }

    #[rustfmt::skip]
    fn workloads(&mut self, sums: &Sums) {
        self.series("gpu_busy_seconds_total gpu", &scaled("Time in which any kernel ran."), &sums.gpu_busy, |busy| seconds(busy.nanoseconds()));
        self.series("workload_busy_seconds_total gpu workload", &scaled("Time in which a kernel of the workload ran."), &sums.job_busy, |busy| seconds(busy.nanoseconds()));
        self.series("workload_idle_seconds_total gpu workload cause", "Time in which a process ran no kernel, by what the CPU was doing.", &sums.idle, |time| seconds(*time));
        self.series("kernels_total gpu workload", &scaled("Kernels dispatched."), &sums.kernels, |sum| number(sum.count));
        self.series("kernel_seconds_total gpu workload", &scaled("The sum of kernels' durations."), &sums.kernels, |sum| seconds(sum.nanoseconds));
        self.series("named_kernels_total workload kernel", &scaled("Kernels dispatched, by name."), &sums.named_kernels, |sum| number(sum.count));
        self.series("named_kernel_seconds_total workload kernel", &scaled("The sum of kernels' durations, by name."), &sums.named_kernels, |sum| seconds(sum.nanoseconds));
        self.series("copies_total gpu workload direction", &scaled("Copies made."), &sums.copies, |sum| number(sum.count));
        self.series("copy_bytes_total gpu workload direction", &scaled("Bytes copied."), &sums.copies, |sum| number(sum.bytes));
        self.series("estimated_kernels_total gpu workload", "Those of kernels_total that ran between windows, and were not timed.", &sums.kernels, |sum| number(sum.estimated));
        self.series("estimated_copies_total gpu workload direction", "Those of copies_total that ran between windows, and were not timed.", &sums.copies, |sum| number(sum.estimated));
        self.series("memory_in_use_bytes gpu workload", "GPU memory that is allocated.", &sums.memory, |bytes| number(*bytes));
        self.series("api_call_duration_seconds workload function", "How long calls took.", &sums.calls, |counts| Sample::Latencies(*counts));
        self.series("api_errors_total workload function", "Calls that returned an error.", &sums.calls, |sum| number(sum.errors));
        self.series("sync_wait_seconds_total workload", "Time that threads spent in synchronization calls.", &sums.waiting, |time| seconds(*time));
        self.series("steps_total workload", &scaled("Steps that were found, but for those with a pause."), &sums.steps, |sum| Sample::Number(sum.count));
        self.series("step_seconds_total workload", "The sum of those steps' durations.", &sums.steps, |sum| seconds(sum.nanoseconds));
        self.series("estimated_model_flops_total gpu workload", "FLOPs of GEMMs, attention and convolutions, scaled up from windows of operators.", &sums.model_flops, |flops| Sample::Number(*flops));
        self.series("estimated_model_peak_seconds_total gpu workload", "How long those would take at the GPU's peak. Its rate is the model FLOP/s utilization.", &sums.model_at_peak_ns, |time| Sample::Number(time / 1e9));
        self.series("function_dropped workload function", "The overhead budget has dropped it in the last minute, so its series are withheld.", &sums.dropped, |flag| number(*flag));
        self.series("oldest_unfinished_seconds workload", "The age of the oldest unfinished call, kernel or copy.", &sums.oldest_unfinished, |age| seconds(*age));
        self.series("gpu_events_total gpu workload event", "Faults, failed allocations and the driver's events, counted by each process that saw them.", &sums.incidents, |sum| number(sum.count));
        self.series("gpu_event_seconds_total gpu workload event", "The sum of those events' durations.", &sums.incidents, |sum| seconds(sum.nanoseconds));
        self.series("processes workload coverage", "Live processes, by what is seen of them.", &sums.processes, |count| number(*count));
    }

    fn gpus(&mut self, sums: &Sums) {
        for gauge in rocprof_bpf_model::Gauge::ALL {
            let states = sums.gpu_states.iter();
            let rows = states.filter_map(|(gpu, state)| {
                Some((vec![&gpu[..]], Sample::Number(state.value(gauge)?)))
            });
            let help = format!("The GPU's {}.", gauge.title());
            self.add(&format!("gpu_{} gpu", gauge.name()), &help, rows);
        }
    }

    #[rustfmt::skip]
    fn agent(&mut self, sums: &Sums) {
        let own = &sums.own;
        let cpu = clock_gettime(ClockId::ProcessCPUTime);
        let recorder = own.recorder.as_ref();
        let outlets = |value: fn(&OutletHealth) -> u64| own.outlets.iter().map(move |outlet| (vec![outlet.name], number(value(outlet))));
        let lost = [("probes", sums.lost_by_probes)].into_iter().chain(recorder.map(|recorder| ("recorder", recorder.lost_events)));
        let dumps = TRIGGERS.map(|trigger| (vec![trigger], number(sums.dumps.get(trigger).copied().unwrap_or(0))));
        let memory = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
        let pages = memory.split(' ').nth(1).and_then(|resident| resident.parse::<u64>().ok()).unwrap_or(0);
        self.single("events_total", "Events that the agent has read.", number(own.events));
        self.add("lost_events_total stage", "Events that were lost.", lost.map(|(stage, it)| (vec![stage], number(it))).chain(outlets(|it| it.lost)));
        self.single("gaps_total", "Spans in which something may be missing.", number(sums.gaps));
        self.add("recorder_bytes", "The flight recorder's size on disk.", recorder.map(|recorder| (Vec::new(), number(recorder.bytes))));
        self.add("dumps_total trigger", "Dumps that triggers made.", dumps);
        self.single("dumps_suppressed_total", "Triggers that came too soon after a dump.", number(recorder.map_or(0, |it| it.suppressed_dumps)));
        self.add("outlet_up outlet", "Whether the last delivery succeeded.", outlets(|outlet| outlet.is_up.into()));
        self.add("spool_bytes outlet", "What waits on disk to be delivered.", outlets(|it| it.spool_bytes));
        self.add("sent_events_total outlet", "Events that were delivered.", outlets(|it| it.sent));
        self.add("nri_up", "Whether new containers are given the shim.", sums.plugin.iter().map(|plugin| (Vec::new(), number(plugin.is_up().into()))));
        self.add("nri_containers_total", "Containers that were given the shim.", sums.plugin.iter().map(|plugin| (Vec::new(), number(plugin.containers()))));
        self.single("agent_cpu_seconds_total", "The agent's own processor time.", seconds(cpu.tv_sec as u64 * 1_000_000_000 + cpu.tv_nsec as u64));
        self.single("agent_resident_bytes", "The agent's own memory.", number(pages * rustix::param::page_size() as u64));
    }
}

/// The counters among `news` are shown as zero.
pub fn families(sums: &Sums, news: Option<News>) -> Vec<MetricFamily> {
    let mut page = Page { families: Vec::new(), news };
    page.workloads(sums);
    page.gpus(sums);
    page.agent(sums);
    page.families
}
