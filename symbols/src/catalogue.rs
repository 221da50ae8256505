//! Each API function's arguments, result and traits, from `catalogue.tsv`.
//!
//! `cargo xtask catalogue` generates that file. Its rows, with `-` for an empty column:
//!
//! ```text
//! enum  NAME  CONSTANT=VALUE ...
//! fn    NAME  TRAIT,...  RESULT-FORMAT  PARAMETER:FORMAT@WORD[*POINTEE-BYTES] ...
//! ```
//!
//! A format is `i32`, `u64` and the like, `address`, `stream`, `dim3` or an enum's name. Words 0 to
//! 5 are the argument registers, and the rest are on the stack.

use std::sync::LazyLock;

use rocprof_bpf_model::{Enumeration, EnumerationId, Format, Parameter};
use rocprof_bpf_records::maps::ArgumentSource;
use rustc_hash::FxHashMap;

use crate::actions::Action;

const TABLE: &str = include_str!("../catalogue.tsv");

fn rows(kind: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    TABLE.lines().filter_map(move |line| line.strip_prefix(kind)?.split_once('\t'))
}

static FUNCTIONS: LazyLock<FxHashMap<&str, &str>> = LazyLock::new(|| rows("fn\t").collect());
static ENUMERATIONS: LazyLock<Vec<(&str, &str)>> = LazyLock::new(|| rows("enum\t").collect());

/// For each kind of status, the one that only says that the work is not done yet.
const HARMLESS_RESULTS: [(&str, &str); 2] =
    [("hipError_t", "hipErrorNotReady"), ("ncclResult_t", "ncclInProgress")];

/// What a ROCTx function does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Mark,
    Push,
    Pop,
    Start,
    Stop,
    Pause,
    Resume,
    NameThread,
    NameAgent,
    NameDevice,
    NameStream,
}

const ROLES: [(&str, Role); 11] = [
    ("mark", Role::Mark),
    ("push", Role::Push),
    ("pop", Role::Pop),
    ("start", Role::Start),
    ("stop", Role::Stop),
    ("pause", Role::Pause),
    ("resume", Role::Resume),
    ("name-thread", Role::NameThread),
    ("name-agent", Role::NameAgent),
    ("name-device", Role::NameDevice),
    ("name-stream", Role::NameStream),
];

impl Role {
    /// Only its entry is probed.
    pub fn is_an_instant(self) -> bool {
        matches!(self, Self::Mark | Self::Push | Self::Pop | Self::Stop)
    }
    pub fn takes_text(self) -> bool {
        !matches!(self, Self::Pop | Self::Stop | Self::Pause | Self::Resume)
    }

    pub fn opens_range(self) -> bool {
        matches!(self, Self::Push | Self::Start)
    }

    /// It opens a range, or closes one.
    pub fn bounds_range(self) -> bool {
        self.opens_range() || matches!(self, Self::Pop | Self::Stop)
    }

    /// It becomes part of a mark or range, and is not shown as a call.
    pub fn is_marker(self) -> bool {
        matches!(self, Self::Mark | Self::Push | Self::Pop | Self::Start | Self::Stop)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Signature {
    pub parameters: Vec<Parameter>,
    /// Where the probe finds each word of a call's arguments.
    pub sources: Vec<ArgumentSource>,
    pub returns: Option<Format>,
    /// A status other than zero that is no error.
    pub harmless_result: Option<u32>,
    /// The word that holds the HIP stream which the call acts on.
    pub stream_word: Option<u8>,
    pub role: Option<Role>,
    /// It only reads runtime state, and programs call it all the time.
    pub is_chatty: bool,
    /// It runs the application's code.
    pub calls_back: bool,
    pub launches: bool,
    pub action: Option<Action>,
}

impl Signature {
    /// A function that the catalogue lacks is traced by name alone.
    pub fn of(function: &str) -> Self {
        // HIP keeps the first version of a changed function under this suffix.
        let row = FUNCTIONS.get(function.strip_suffix("R0000").unwrap_or(function));
        // hipBLAS before ROCm 7 has today's version of some functions under this one.
        let row = row.or_else(|| {
            FUNCTIONS
                .get(&function.starts_with("hipblas").then(|| function.replace("_v2", ""))?[..])
        });
        let mut signature = row.and_then(|row| Self::parse(row)).unwrap_or_else(|| {
            let name = function.to_lowercase();
            let calls_back =
                ["iterate", "callback", "hostfunc"].iter().any(|word| name.contains(word));
            Self { calls_back, ..Self::default() }
        });
        // The unique id is passed on the stack. Its first word is a secret, and its second is where
        // the ranks meet, which tells one communicator from another.
        if ["ncclCommInitRank", "ncclCommInitRankConfig"].contains(&function) {
            signature.add_parameter("root_address:address@7");
        }
        let action = Action::of(function, signature.launches, signature.is_chatty, |names| {
            signature.word_of(names)
        });
        Self { action, ..signature }
    }

    fn parse(row: &str) -> Option<Self> {
        let mut columns = row.split('\t');
        let traits = columns.next()?;
        let returns = columns.next()?;
        let parameters = columns.next()?;
        let has = |wanted: &str| traits.split(',').any(|given| given == wanted);
        let mut signature = Self {
            returns: format(returns),
            harmless_result: harmless_result(returns),
            role: ROLES.iter().find(|(name, _)| has(name)).map(|(_, role)| *role),
            is_chatty: has("chatty"),
            calls_back: has("calls-back"),
            launches: has("launch"),
            ..Self::default()
        };
        for parameter in parameters.split(' ').filter(|text| *text != "-") {
            signature.add_parameter(parameter)?;
        }
        signature.parameters.extend(signature.rccl_bytes());
        Some(signature)
    }

    /// `None` if the text is not `NAME:FORMAT@WORD`.
    fn add_parameter(&mut self, text: &str) -> Option<()> {
        let (name, rest) = text.split_once(':')?;
        let (format_name, place) = rest.split_once('@')?;
        let (first, pointee) = place.split_once('*').unwrap_or((place, "0"));
        let (first, pointee_bytes): (u8, u8) = (first.parse().ok()?, pointee.parse().ok()?);
        let format = format(format_name)?;
        let word = self.sources.len() as u8;
        let is_output = pointee_bytes > 0;
        if format_name == "stream" && !is_output {
            self.stream_word = Some(word);
        }
        let words = first..first + if format == Format::Dim3 { 2 } else { 1 };
        self.sources.extend(words.map(|word| ArgumentSource { word, pointee_bytes }));
        self.parameters.push(Parameter { name: name.to_owned(), format, word, is_output });
        Some(())
    }

    /// For an RCCL call, a parameter that gives its count of elements in bytes.
    fn rccl_bytes(&self) -> Option<Parameter> {
        let datatype = self
            .parameters
            .iter()
            .find(|parameter| Some(parameter.format) == format("ncclDataType_t"))?;
        let is_count =
            |parameter: &&Parameter| parameter.name.ends_with("count") && !parameter.is_output;
        let count = self.parameters.iter().find(is_count)?;
        let format = Format::RcclBytes { datatype_word: datatype.word };
        Some(Parameter { name: "bytes".into(), format, ..count.clone() })
    }

    /// The word of the parameter with one of these names.
    pub fn word_of(&self, names: &[&str]) -> Option<usize> {
        let parameter = self.parameters.iter().find(|known| names.contains(&known.name.as_str()));
        parameter.map(|parameter| parameter.word.into())
    }
}

fn format(name: &str) -> Option<Format> {
    let bytes = |prefix| name.strip_prefix(prefix)?.parse::<u8>().ok().map(|bits| bits / 8);
    match (name, bytes('i'), bytes('u')) {
        ("address" | "stream", ..) => Some(Format::Address),
        ("dim3", ..) => Some(Format::Dim3),
        (_, Some(bytes), _) => Some(Format::Signed { bytes }),
        (_, _, Some(bytes)) => Some(Format::Unsigned { bytes }),
        _ => {
            let index = ENUMERATIONS.binary_search_by_key(&name, |(known, _)| known).ok()?;
            Some(Format::Named(EnumerationId(index as u32)))
        }
    }
}

fn harmless_result(status: &str) -> Option<u32> {
    let (_, wanted) = HARMLESS_RESULTS.iter().find(|(known, _)| *known == status)?;
    let (_, constants) = ENUMERATIONS.iter().find(|(known, _)| *known == status)?;
    let mut constants = constants.split(' ');
    constants.find_map(|constant| constant.strip_prefix(wanted)?.strip_prefix('=')?.parse().ok())
}

/// Every function that the catalogue has, sorted.
pub fn function_names() -> impl Iterator<Item = &'static str> {
    rows("fn\t").map(|(name, _)| name)
}

pub fn enumeration(id: EnumerationId) -> Enumeration {
    let constants = ENUMERATIONS.get(id.0 as usize).map_or("", |(_, constants)| constants);
    let names = constants.split(' ').filter_map(|constant| {
        let (name, value) = constant.split_once('=')?;
        Some((value.parse().ok()?, name.to_owned()))
    });
    Enumeration { id, names: names.collect() }
}

#[cfg(test)]
mod tests {
    use rocprof_bpf_records::ring::MAX_ARGUMENTS;

    use super::*;

    #[test]
    fn every_row_parses_and_fits_a_record() {
        assert!(FUNCTIONS.len() > 700);
        for (name, row) in FUNCTIONS.iter() {
            let signature = Signature::parse(row).unwrap_or_else(|| panic!("{name}"));
            assert!(signature.sources.len() <= MAX_ARGUMENTS, "{name}");
        }
    }

    #[test]
    fn finds_a_launch_stream_on_the_stack() {
        let launch = Signature::of("hipLaunchKernel");
        let source = launch.sources[usize::from(launch.stream_word.unwrap())];
        assert_eq!(source, ArgumentSource { word: 7, pointee_bytes: 0 });
        assert_eq!(Signature::of("hipStreamCreate").stream_word, None);
    }

    #[test]
    fn is_careful_with_a_function_that_it_lacks() {
        assert!(Signature::of("hsa_amd_iterate_something_new").calls_back);
        assert!(!Signature::of("hipSomethingNew").calls_back);
    }
}
