//! Job files: a `jobs` list in YAML or JSON, whose keys are the long flags with underscores, or a
//! text file with a `pmc:` line for each pass.

use std::{collections::BTreeMap, path::Path};

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::Spanned;

use super::{
    key::Key,
    settings::{Setting, Settings},
    table::{self, Flag},
};
use crate::{text_file, usage::UsageError};

const MAX_MEBIBYTES: u64 = 1;
const MAX_TYPOS: usize = 3;

type Mapping = BTreeMap<String, Spanned<Value>>;

#[derive(serde::Deserialize)]
struct File {
    #[serde(default, alias = "Jobs", alias = "JOBS")]
    jobs: Option<Vec<Mapping>>,
}

pub fn read(path: &Path) -> Result<Vec<Settings>, UsageError> {
    parse(&text_file::read(path, MAX_MEBIBYTES)?, &path.display().to_string()).map_err(UsageError)
}

pub fn is_counter_list(name: &str) -> bool {
    name.to_lowercase().ends_with(".txt")
}

fn counter_list(text: &str, name: &str) -> Result<Vec<Settings>, String> {
    let lines = text.lines().flat_map(|it| it.split('\r'));
    let lines = (1..).zip(lines.map(|line| line.split('#').next().unwrap_or_default().trim()));
    let pass = |(number, line): (u32, &str)| match line.split_once(':') {
        Some((key, names))
            if key.trim().eq_ignore_ascii_case("pmc") && !names.trim().is_empty() =>
        {
            let setting = Setting {
                values: names.split_whitespace().map(String::from).collect(),
                source: format!("{name} line {number}: pmc"),
            };
            Ok(Settings([(Key::Pmc, setting)].into()))
        }
        _ => Err(format!(
            "{name} line {number}: expected 'pmc:' and counters; other settings need a YAML or JSON file"
        )),
    };
    let passes =
        lines.filter(|(_, line)| !line.is_empty()).map(pass).collect::<Result<Vec<_>, _>>()?;
    if passes.is_empty() { Err(format!("{name} has no 'pmc:' line")) } else { Ok(passes) }
}

fn parse(text: &str, name: &str) -> Result<Vec<Settings>, String> {
    if is_counter_list(name) {
        return counter_list(text, name);
    }
    // JSON is YAML, but for indenting with tabs.
    let text =
        if text.trim_start().starts_with('{') { text.replace('\t', " ") } else { text.into() };
    Document { text: &text, name }.jobs()
}

struct Document<'a> {
    text: &'a str,
    name: &'a str,
}

fn flag_for(key: &str) -> Result<&'static Flag, String> {
    let wanted = key.trim().to_lowercase().replace('_', "-");
    let names =
        || table::all().flat_map(|(flag, _)| flag.long_names().map(move |name| (name, flag)));
    match names().min_by_key(|(name, _)| strsim::levenshtein(name, &wanted)) {
        Some((name, _)) if name == wanted && ["input", "list-avail"].contains(&name) => {
            Err(format!("a job cannot have '{key}': give --{name} on the command line"))
        }
        Some((name, flag)) if name == wanted => Ok(flag),
        Some((name, _)) if strsim::levenshtein(name, &wanted) <= MAX_TYPOS => {
            Err(format!("unknown key '{key}'; did you mean '{}'?", name.replace('-', "_")))
        }
        _ => Err(format!("unknown key '{key}'; the keys are the long flags, with underscores")),
    }
}

/// A scalar, or the scalars of a list at any depth. Null has none, and a mapping is refused.
fn scalars(value: &Value) -> Option<Vec<String>> {
    match value {
        Value::Null => Some(Vec::new()),
        Value::String(text) => Some(vec![text.clone()]),
        Value::Bool(_) | Value::Number(_) => Some(vec![value.to_string()]),
        Value::Array(items) => {
            Some(items.iter().map(scalars).collect::<Option<Vec<_>>>()?.concat())
        }
        Value::Object(_) => None,
    }
}

/// Each inner list is one value.
fn groups(value: &Value) -> Option<Vec<String>> {
    let Value::Array(lists) = value else { return scalars(value) };
    lists.iter().map(|list| Some(scalars(list)?.join(","))).collect()
}

impl Document<'_> {
    fn at(&self, value: &Spanned<Value>, problem: &str) -> String {
        format!("{} line {}: {problem}", self.name, value.defined.line())
    }

    fn read<T: DeserializeOwned>(&self) -> Result<T, String> {
        let options = serde_saphyr::options! {
            strict_booleans: true,
            leading_zero_numbers_as_strings: true,
            with_snippet: false,
        };
        serde_saphyr::from_str_with_options(self.text, options).map_err(|error| {
            let problem = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            format!("{} is not a list of jobs under the key jobs: {problem}", self.name)
        })
    }

    /// A name such as 1.10 is not to become the number 1.1.
    fn as_written(&self, number: &Spanned<Value>) -> Option<String> {
        let span = number.value.is_number().then(|| number.defined.span())?;
        let start = span.byte_offset()? as usize;
        Some(self.text.get(start..start + span.byte_len()? as usize)?.into())
    }

    fn job(&self, mapping: &Mapping) -> Result<Settings, String> {
        let mut job = Settings::default();
        for (key, value) in mapping {
            let flag = flag_for(key).map_err(|problem| self.at(value, &problem))?;
            let source = self.at(value, key);
            let read = if flag.key == Key::PmcGroups { groups } else { scalars };
            let values =
                self.as_written(value).map(|text| vec![text]).or_else(|| read(&value.value));
            let values =
                values.ok_or_else(|| format!("{source} takes a value or a list of values"))?;
            if job.0.contains_key(&flag.key) {
                return Err(format!("{source} is given twice in one job"));
            }
            if !values.is_empty() {
                job.0
                    .insert(flag.key, Setting::new(flag, values, source).map_err(|error| error.0)?);
            }
        }
        Ok(job)
    }

    fn jobs(&self) -> Result<Vec<Settings>, String> {
        for (key, value) in self.read::<Option<Mapping>>()?.unwrap_or_default() {
            // Another mapping may be there to hold an anchor.
            if !key.eq_ignore_ascii_case("jobs") && !value.value.is_object() {
                return Err(
                    self.at(&value, &format!("unknown key '{key}'; the only key here is 'jobs'"))
                );
            }
        }
        let jobs = self.read::<Option<File>>()?.and_then(|file| file.jobs).unwrap_or_default();
        if jobs.is_empty() {
            return Err(format!("{} has no jobs: it needs a list under the key jobs", self.name));
        }
        jobs.iter().map(|mapping| self.job(mapping)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(text: &str) -> Result<Vec<Vec<String>>, String> {
        let line = |(key, setting): (&Key, &Setting)| {
            format!("{}={}", table::name_of(*key), setting.values.join("+"))
        };
        Ok(parse(text, "job")?.iter().map(|job| job.0.iter().map(line).collect()).collect())
    }

    const YAML: &str = "jobs:\n  - hip_trace: True\n    output_format: [json, CSV]\n\n  - kernel_iteration_range: \"[1, [3-4]]\"\n    stats:\n";

    #[test]
    fn yaml_and_json_give_the_same_jobs_however_they_are_saved() {
        let expected = [
            vec!["hip-trace=true", "output-format=csv+json"],
            vec!["kernel-iteration-range=[1, [3-4]]"],
        ];
        let json = "{\n\t\"jobs\": [\n\t\t{\"hip_trace\":true, \"output_format\": [\"csv\",\"json\"]},\n\t\t{\"kernel_iteration_range\": \"[1, [3-4]]\", \"stats\": null}]}";
        for text in [YAML, &YAML.replace('\n', "\r\n"), &YAML.to_uppercase(), json] {
            assert_eq!(values(text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn anchors_and_merge_keys_work_and_numbers_stay_as_written() {
        let text = "usual: &usual {output_file: 1.10, stats: true}\njobs:\n  - *usual\n  - {<<: *usual, stats: false}\n";
        let expected = [["output-file=1.10", "stats=true"], ["output-file=1.10", "stats=false"]];
        assert_eq!(values(text).unwrap(), expected);
    }

    #[test]
    fn a_comment_hides_no_pass_however_lines_end() {
        for end in ["\n", "\r\n", "\r"] {
            let passes = parse(&["pmc: A # first", "pmc: B"].join(end), "it.txt").unwrap();
            let sources = passes.iter().map(|pass| &pass.0[&Key::Pmc].source[..]);
            assert_eq!(Vec::from_iter(sources), ["it.txt line 1: pmc", "it.txt line 2: pmc"]);
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (text, message) in [
            (
                "jobs:\n  - stats: true\n    kernal_trace: true",
                "job line 3: unknown key 'kernal_trace'; did you mean 'kernel_trace'?",
            ),
            ("{\"jobs\": [\n{\"stats\": 7}]}", "job line 2: stats takes true or false, not '7'"),
            (
                "jobs:\n  - STATS: true\n    stats: false",
                "job line 3: stats is given twice in one job",
            ),
            ("job:\n  - stats: true", "job line 2: unknown key 'job'; the only key here is 'jobs'"),
            ("", "job has no jobs: it needs a list under the key jobs"),
        ] {
            assert_eq!(values(text).unwrap_err(), message);
        }
    }

    #[test]
    fn damaged_files_give_jobs_or_a_message_that_names_the_file() {
        testbed::fuzz::rounds(3000, |random| {
            let mut bytes = YAML.as_bytes().to_vec();
            for _ in 0..3 {
                let place = random.usize(..bytes.len());
                bytes[place] = random.choice(*b"[]{}:-,&*\"\n \t?").unwrap();
            }
            if let Err(message) = values(&String::from_utf8(bytes).unwrap()) {
                assert!(message.starts_with("job "), "{message}");
            }
        });
    }
}
