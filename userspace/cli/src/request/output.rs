//! What to write.

use std::path::PathBuf;

use regex::Regex;
use rocprof_bpf_export::{AgentIndex, Destination, Format, KernelNames, Legacy, Options, Summary};
use rocprof_bpf_model::Domain;
use rocprof_bpf_symbols::{
    catalogue,
    library::{LIBRARIES, shown_name},
};

use super::{
    dialect, inspection, ranks,
    template::Template,
    values::{renames_kernels, unit},
};
use crate::{
    flags::{Key, Settings, among},
    invoker::Invoker,
    usage::UsageError,
};

pub struct OutputRequest {
    pub options: Options,
    /// `DIR/NAME`
    pub template: Template,
    pub keeps_recording: bool,
    pub minimum_bytes: u64,
    /// Whether to write `NAME_config.json`.
    pub writes_settings: bool,
}

fn known_functions() -> Vec<(Domain, &'static str)> {
    let domain_of = |name| LIBRARIES.iter().find_map(|library| library.domain_of(name));
    // The adapter's markers are none of ROCTx's functions.
    let names = catalogue::function_names().filter(|name| !name.contains("_roctx_"));
    let functions = names.filter_map(|name| Some((domain_of(name)?, shown_name(name))));
    // What PyTorch's allocator reports is never shown as a call.
    functions.filter(|(domain, _)| *domain != Domain::Operator).collect()
}

fn summary(settings: &Settings) -> Result<Summary, UsageError> {
    let whole_name = |pattern: &str| {
        Regex::new(&format!("^(?:{pattern})$")).map_err(|_| "it is not a regular expression")
    };
    Ok(Summary {
        overall: settings.is_on(Key::Summary),
        per_domain: settings.is_on(Key::SummaryPerDomain),
        groups: settings.each(Key::SummaryGroups, whole_name)?,
        unit: unit(settings, Key::SummaryUnits)?.unwrap_or_default(),
        destination: match settings.text(Key::SummaryOutputFile) {
            None | Some("stderr" | "STDERR") => Destination::Stderr,
            Some("stdout" | "STDOUT") => Destination::Stdout,
            Some(name) => Destination::File(name.into()),
        },
    })
}

impl OutputRequest {
    /// `subfolder` goes between `DIR` and `NAME`.
    pub fn new(
        settings: &Settings,
        default_name: &str,
        subfolder: Option<String>,
        invoker: &Invoker,
    ) -> Result<Self, UsageError> {
        use {AgentIndex::*, Format::*};
        let legacy = Legacy {
            hip_calls: settings.is_on(Key::HipApi),
            hip_activity: settings.is_on(Key::HipActivity),
            hsa_calls: settings.is_on(Key::HsaApi),
            hsa_activity: settings.is_on(Key::HsaActivity),
            markers: settings.is_on(Key::RoctxTrace),
        };
        let indices =
            [("absolute", Absolute), ("relative", Relative), ("type-relative", TypeRelative)];
        let agent_index = settings.one(Key::AgentIndex, among(&indices))?;
        let dialect = dialect::asked(settings)?;
        if agent_index.is_some() && dialect.is_some_and(|dialect| !dialect.labels_agents) {
            return Err(UsageError(
                "--agent-index is part of --dialect 7.0: remove one of the two".into(),
            ));
        }
        let names = [
            ("pftrace", Some(Perfetto)),
            ("csv", Some(Csv)),
            ("json", Some(Json)),
            ("otf2", Some(Otf2)),
            ("rocpd", Some(Rocpd)),
            ("folded", Some(Folded)),
            ("parquet", Some(Parquet)),
            ("kineto", Some(Kineto)),
            ("pprof", Some(Pprof)),
            ("rpb", None),
        ];
        let mut formats = settings.each(Key::OutputFormat, among(&names))?;
        if formats.is_empty() && !legacy.is_wanted() {
            formats.push(Some(dialect.map_or(Perfetto, |dialect| dialect.format)));
            // Any other format or answer can be had from the recording, with no second run. A
            // dialect asks for just the files that rocprofv3 would write.
            formats.extend(dialect.is_none().then_some(None));
        }
        let options = Options {
            formats: formats.iter().flatten().copied().collect(),
            dialect: dialect.unwrap_or_default(),
            agent_index: agent_index.unwrap_or_default(),
            kernel_names: match (
                settings.is_on(Key::TruncateKernels),
                settings.is_on(Key::MangledKernels),
            ) {
                (true, _) => KernelNames::Truncated,
                (_, true) => KernelNames::Mangled,
                _ => KernelNames::Demangled,
            },
            renames_kernels: renames_kernels(settings),
            groups_by_stream: match settings.switch(Key::GroupByQueue) {
                Some(groups_by_queue) => !groups_by_queue,
                None => dialect.unwrap_or_default().groups_by_stream,
            },
            statistics: settings.is_on(Key::Stats),
            summary: summary(settings)?,
            legacy,
            tools: inspection::tools::find(settings, invoker)?,
            known_functions: known_functions(),
            settings: settings.by_job_key(),
        };
        let mut path = PathBuf::from(settings.text(Key::OutputDirectory).unwrap_or(""));
        path.extend(subfolder);
        path.push(
            settings.text(Key::OutputFile).filter(|name| !name.is_empty()).unwrap_or(default_name),
        );
        let mut template = Template::parse(&path.to_string_lossy())?;
        ranks::name_files(&mut template, settings, invoker)?;
        Ok(Self {
            options,
            template,
            keeps_recording: formats.contains(&None),
            minimum_bytes: settings
                .number::<u64>(Key::MinimumOutputData)?
                .unwrap_or(0)
                .saturating_mul(1024),
            writes_settings: settings.is_on(Key::OutputConfig),
        })
    }
}
