//! A call's arguments and result as values that people can read.

use std::fmt;

use crate::{Call, Definitions, Ending, Format, Function};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Signed(i64),
    Unsigned(u64),
    Address(u64),
    Dim3([u32; 3]),
    Text(&'a str),
}

impl Value<'_> {
    pub fn kind(self) -> &'static str {
        match self {
            Self::Signed(_) | Self::Unsigned(_) => "integer",
            Self::Address(_) => "pointer",
            Self::Dim3(_) => "dim3",
            Self::Text(_) => "enum",
        }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Signed(number) => number.fmt(f),
            Self::Unsigned(number) => number.fmt(f),
            Self::Address(address) => write!(f, "{address:#x}"),
            Self::Dim3([x, y, z]) => write!(f, "{x}x{y}x{z}"),
            Self::Text(text) => f.write_str(text),
        }
    }
}

/// Bytes per element, by `ncclDataType_t`.
const RCCL_ELEMENT_BYTES: [u64; 12] = [1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1];

/// A register's bits above the argument's own size are whatever the caller left there.
fn unused_bits(bytes: u8) -> u32 {
    64 - 8 * u32::from(bytes.clamp(1, 8))
}

#[inline]
fn decode<'a>(
    format: Format,
    first: u8,
    word: impl Fn(u8) -> Option<u64>,
    definitions: &'a Definitions,
) -> Option<Value<'a>> {
    let value = word(first)?;
    Some(match format {
        Format::Signed { bytes } => {
            Value::Signed((value << unused_bits(bytes)) as i64 >> unused_bits(bytes))
        }
        Format::Unsigned { bytes } => {
            Value::Unsigned(value << unused_bits(bytes) >> unused_bits(bytes))
        }
        Format::Address => Value::Address(value),
        Format::Dim3 => {
            Value::Dim3([value as u32, (value >> 32) as u32, word(first.checked_add(1)?)? as u32])
        }
        Format::Named(id) => {
            let names = definitions.enumerations.get(&id).map_or(&[][..], |known| &known.names);
            let named = names.iter().find(|(number, _)| *number == value as i32);
            named.map_or(Value::Signed((value as i32).into()), |(_, name)| Value::Text(name))
        }
        Format::RcclBytes { datatype_word } => {
            let element = RCCL_ELEMENT_BYTES.get(word(datatype_word)? as u32 as usize)?;
            Value::Unsigned(value.checked_mul(*element)?)
        }
    })
}

/// Whether the function reports a status, and this call's was not success.
pub fn failed(call: &Call, function: &Function) -> bool {
    function.has_status() && matches!(call.ending, Ending::Returned(status) if status as u32 != 0)
}

/// A program can find these things out only by trying. Each has the beginning of the names of some
/// functions, and the result with which they say no.
const ANSWERS: [(&str, u32); 10] = [
    ("hipDeviceEnablePeerAccess", HIP_PEER_ACCESS_ALREADY_ENABLED),
    ("hipDeviceGetAttribute", HIP_INVALID_VALUE),
    ("hipGetDriverEntryPoint", HIP_INVALID_VALUE),
    ("hipGetProcAddress", HIP_INVALID_VALUE),
    ("hipGraphExecUpdate", HIP_GRAPH_EXEC_UPDATE_FAILURE),
    ("hipModuleGet", HIP_NOT_FOUND),
    // OpenMM looks in its cache of kernels in this way.
    ("hipModuleLoad", HIP_FILE_NOT_FOUND),
    ("hipPointerGetAttribute", HIP_INVALID_VALUE),
    ("hipDrvPointerGetAttribute", HIP_INVALID_VALUE),
    ("hip", HIP_NOT_SUPPORTED),
];
const HIP_INVALID_VALUE: u32 = 1;
const HIP_FILE_NOT_FOUND: u32 = 301;
const HIP_NOT_FOUND: u32 = 500;
const HIP_PEER_ACCESS_ALREADY_ENABLED: u32 = 704;
const HIP_NOT_SUPPORTED: u32 = 801;
const HIP_GRAPH_EXEC_UPDATE_FAILURE: u32 = 910;

/// It returns what an earlier call did.
pub fn reads_last_error(function: &str) -> bool {
    ["hipGetLastError", "hipPeekAtLastError", "hipExtGetLastError"].contains(&function)
}

/// Whether it failed with a result that is neither harmless, nor the answer to a test for something.
pub fn is_error(call: &Call, function: &Function) -> bool {
    let Ending::Returned(result) = call.ending else { return false };
    let result = result as u32;
    let is_answer = |&(start, answer): &(&str, u32)| {
        // Too many faults give an invalid value for its echo to be passed over.
        let is_echo = reads_last_error(&function.name) && answer != HIP_INVALID_VALUE;
        result == answer && (function.name.starts_with(start) || is_echo)
    };
    failed(call, function)
        && !function.harmless_results.contains(&result)
        && !ANSWERS.iter().any(is_answer)
}

/// The arguments that are known, by name, and then the result as `return`.
pub fn of<'a>(
    call: &Call,
    function: &'a Function,
    definitions: &'a Definitions,
) -> impl Iterator<Item = (&'a str, Value<'a>)> {
    let result = match call.ending {
        Ending::Returned(result) => Some(result),
        _ => None,
    };
    let has_outputs = result.is_some() && !failed(call, function);
    let word = |index: u8| call.word(index.into());
    let wanted =
        function.parameters.iter().filter(move |parameter| has_outputs || !parameter.is_output);
    let returned = function.returns.and_then(|format| decode(format, 0, |_| result, definitions));
    wanted
        .filter_map(move |parameter| {
            Some((
                parameter.name.as_str(),
                decode(parameter.format, parameter.word, word, definitions)?,
            ))
        })
        .chain(returned.map(|value| ("return", value)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(format: Format, words: [u64; 2]) -> Option<String> {
        let word = |index: u8| words.get(usize::from(index)).copied();
        decode(format, 0, word, &Definitions::default()).map(|value| value.to_string())
    }

    #[test]
    fn ignores_what_is_left_in_the_upper_half_of_a_register() {
        let dirty = 0xdead_beef_0000_0000;
        assert_eq!(text(Format::Signed { bytes: 4 }, [dirty | 0xffff_fffe, 0]).unwrap(), "-2");
        assert_eq!(text(Format::Unsigned { bytes: 1 }, [dirty | 0x101, 0]).unwrap(), "1");
        assert_eq!(text(Format::Dim3, [2 << 32 | 1, dirty | 3]).unwrap(), "1x2x3");
    }

    #[test]
    fn counts_the_bytes_of_a_collective() {
        let format = Format::RcclBytes { datatype_word: 1 };
        assert_eq!(text(format, [1000, 7]).unwrap(), "4000");
        assert_eq!(text(format, [1000, 99]), None);
    }
}
