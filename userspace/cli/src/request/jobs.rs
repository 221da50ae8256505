//! Job files: a `jobs` list in YAML or JSON, whose keys are the long flags with underscores, or a
//! text file with a `pmc:` line for each pass.

use std::path::Path;

use saphyr_parser::{Event, Parser, ScalarStyle};

use super::{
    UsageError,
    flags::{self, Flag},
    settings::{Setting, Settings},
    text_file,
};

pub fn read(path: &Path) -> Result<Vec<Settings>, UsageError> {
    parse(&text_file::read(path, 1)?, &path.display().to_string()).map_err(UsageError)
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
            Ok(Settings([("pmc", setting)].into()))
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
    let jobs = Document { events: Parser::new_from_str(&text), name, line: 1 }.jobs()?;
    if jobs.is_empty() {
        Err(format!("{name} has no jobs: it needs a list under the key jobs"))
    } else {
        Ok(jobs)
    }
}

struct Document<'a, P> {
    events: P,
    name: &'a str,
    /// Of the last event.
    line: usize,
}

fn flag_for(key: &str) -> Result<&'static Flag, String> {
    let wanted = key.trim().to_lowercase().replace('_', "-");
    let names =
        || flags::all().flat_map(|(flag, _)| flag.long_names().map(move |name| (name, flag)));
    match names().min_by_key(|(name, _)| strsim::levenshtein(name, &wanted)) {
        Some((name, _)) if name == wanted && ["input", "list-avail"].contains(&name) => {
            Err(format!("a job cannot have '{key}': give --{name} on the command line"))
        }
        Some((name, flag)) if name == wanted => Ok(flag),
        Some((name, _)) if strsim::levenshtein(name, &wanted) <= 3 => {
            Err(format!("unknown key '{key}'; did you mean '{}'?", name.replace('-', "_")))
        }
        _ => Err(format!("unknown key '{key}'; the keys are the long flags, with underscores")),
    }
}

impl<'a, P> Document<'a, P>
where
    P: Iterator<Item = Result<(Event<'a>, saphyr_parser::Span), saphyr_parser::ScanError>>,
{
    fn at(&self, problem: &str) -> String {
        format!("{} line {}: {problem}", self.name, self.line)
    }

    fn next(&mut self) -> Result<Event<'a>, String> {
        loop {
            let (event, span) = match self.events.next() {
                Some(Err(error)) => {
                    return Err(format!(
                        "{} line {}: {}",
                        self.name,
                        error.marker().line(),
                        error.info()
                    ));
                }
                Some(Ok(found)) => found,
                None => return Ok(Event::StreamEnd),
            };
            self.line = span.start.line();
            match event {
                Event::StreamStart | Event::DocumentStart(..) | Event::DocumentEnd => {}
                Event::Alias(_) => {
                    return Err(self.at("YAML aliases are not supported; write the value out"));
                }
                event => return Ok(event),
            }
        }
    }

    fn jobs(mut self) -> Result<Vec<Settings>, String> {
        let mut jobs = Vec::new();
        let mut has_key = false;
        loop {
            match self.next()? {
                Event::MappingStart(..) | Event::MappingEnd if !has_key => {}
                Event::Scalar(key, ..) if !has_key && key.eq_ignore_ascii_case("jobs") => {
                    has_key = matches!(self.next()?, Event::SequenceStart(..));
                    if !has_key {
                        return Err(self.at("jobs must be a list"));
                    }
                }
                Event::Scalar(key, ..) if !has_key => {
                    return Err(
                        self.at(&format!("unknown key '{key}'; the only key here is 'jobs'"))
                    );
                }
                Event::MappingStart(..) => jobs.push(self.job()?),
                Event::SequenceEnd => has_key = false,
                Event::StreamEnd => return Ok(jobs),
                _ => {
                    return Err(
                        self.at("expected a list under the key jobs, each with keys and values")
                    );
                }
            }
        }
    }

    fn job(&mut self) -> Result<Settings, String> {
        let mut job = Settings::default();
        loop {
            let key = match self.next()? {
                Event::MappingEnd => return Ok(job),
                Event::Scalar(key, ..) => key,
                _ => return Err(self.at("expected a key")),
            };
            let (flag, source) =
                (flag_for(&key).map_err(|problem| self.at(&problem))?, self.at(&key));
            let values = self.values()?;
            if job.0.contains_key(flag.name()) {
                return Err(format!("{source} is given twice in one job"));
            }
            if !values.is_empty() {
                job.0.insert(
                    flag.name(),
                    Setting::new(flag, values, source).map_err(|error| error.0)?,
                );
            }
        }
    }

    /// A scalar, or the scalars of a list at any depth. Empty for null.
    fn values(&mut self) -> Result<Vec<String>, String> {
        let (mut values, mut depth) = (Vec::new(), 0);
        loop {
            match self.next()? {
                Event::Scalar(text, ScalarStyle::Plain, ..)
                    if matches!(&*text, "" | "~" | "null") => {}
                Event::Scalar(text, ..) => values.push(text.into_owned()),
                Event::SequenceStart(..) => depth += 1,
                Event::SequenceEnd => depth -= 1,
                _ => return Err(self.at("expected a value or a list of values")),
            }
            if depth == 0 {
                return Ok(values);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(text: &str) -> Result<Vec<Vec<String>>, String> {
        let line =
            |(name, setting): (&&str, &Setting)| format!("{name}={}", setting.values.join("+"));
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
    fn a_comment_hides_no_pass_however_lines_end() {
        for end in ["\n", "\r\n", "\r"] {
            let passes = parse(&["pmc: A # first", "pmc: B"].join(end), "it.txt").unwrap();
            let sources = passes.iter().map(|it| &it.0["pmc"].source[..]);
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
                "jobs:\n  - stats: true\n    stats: false",
                "job line 3: stats is given twice in one job",
            ),
            ("job:\n  - stats: true", "job line 1: unknown key 'job'; the only key here is 'jobs'"),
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
