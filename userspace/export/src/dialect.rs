//! The formats, and what rocprofv3 spells differently between releases.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    Csv,
    Json,
    Perfetto,
    Otf2,
    Rocpd,
    Folded,
    Pprof,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dialect {
    pub name: &'static str,
    /// Whether a CSV names an agent `Agent 2` and not `2`.
    pub labels_agents: bool,
    pub copy_prefix: &'static str,
    /// Of marks and ranges.
    pub marker_domain: &'static str,
    /// When the dialect is named and no format is.
    pub format: Format,
}

impl Dialect {
    pub const V6_2: Self = Self {
        name: "6.2",
        labels_agents: false,
        copy_prefix: "",
        marker_domain: "MARKER_CORE_API",
        format: Format::Csv,
    };
    pub const V7_0: Self = Self {
        name: "7.0",
        labels_agents: true,
        copy_prefix: "MEMORY_COPY_",
        marker_domain: "MARKER_CORE_RANGE_API",
        format: Format::Rocpd,
    };
    pub const ALL: [Self; 2] = [Self::V6_2, Self::V7_0];
}

impl Default for Dialect {
    fn default() -> Self {
        Self::V6_2
    }
}
