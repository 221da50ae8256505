//! The flags' values as text, from the command line, a job and the environment.

use std::{collections::BTreeMap, fmt::Display, str::FromStr};

use super::{
    key::Key,
    table::{self, Flag, State, Takes},
};
use crate::{invoker::Invoker, usage::UsageError};

#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    pub values: Vec<String>,
    /// How the user gave it, for messages.
    pub source: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings(pub BTreeMap<Key, Setting>);

fn truth(word: &str) -> Option<bool> {
    match word.to_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Some(true),
        "false" | "f" | "no" | "n" | "off" | "0" => Some(false),
        _ => None,
    }
}

impl Setting {
    /// Spells values one way, so that two settings can be compared.
    pub fn new(flag: &Flag, mut values: Vec<String>, source: String) -> Result<Self, UsageError> {
        match (flag.takes, &values[..]) {
            (Takes::Many(_), _)
                if matches!(flag.key, Key::OutputFormat | Key::Pid | Key::SlurmJob) =>
            {
                values = values
                    .iter()
                    .flat_map(|it| it.split([',', ' ', ';']))
                    .map(str::to_lowercase)
                    .collect();
                values.retain(|value| !value.is_empty());
                values.sort();
                values.dedup();
            }
            // It is a switch too, which a list of categories turns on.
            (Takes::Many(_), [] | [_]) if flag.key == Key::OmptTrace => {
                let is_on = values.first().map_or(Some(true), |word| truth(word));
                values = is_on.map_or(values, |is_on| vec![is_on.to_string()]);
            }
            (Takes::Many(_), _) | (Takes::One(_) | Takes::Optional(_), [_]) => {}
            (Takes::Switch, [value]) => {
                let Some(is_on) = truth(value) else {
                    let hint = if source.starts_with("--") {
                        "; put -- before the application"
                    } else {
                        ""
                    };
                    return Err(UsageError(format!(
                        "{source} takes true or false, not '{value}'{hint}"
                    )));
                };
                values = vec![is_on.to_string()];
            }
            _ => return Err(UsageError(format!("{source} takes one value"))),
        }
        Ok(Self { values, source })
    }
}

impl Settings {
    pub fn turn_on(&mut self, key: Key) {
        let source = format!("--{}", table::name_of(key));
        self.0.insert(key, Setting { values: vec![true.to_string()], source });
    }

    pub fn with_job(mut self, job: Self) -> Result<Self, UsageError> {
        for (key, theirs) in job.0 {
            match self.0.get(&key) {
                Some(ours) if ours.values != theirs.values => {
                    let (ours, theirs) = [ours, &theirs]
                        .map(|given| format!("{} says {}", given.source, given.values.join(" ")))
                        .into();
                    return Err(UsageError(format!("{theirs}, but {ours}: remove one")));
                }
                _ => self.0.insert(key, theirs),
            };
        }
        Ok(self)
    }

    /// Variables fill in what nothing else has set.
    pub fn with_variables(mut self, invoker: &Invoker) -> Result<Self, UsageError> {
        for (flag, _) in table::all() {
            if let Some((variable, value)) =
                flag.variable().and_then(|name| Some((name, invoker.variable(name)?)))
                && !self.0.contains_key(&flag.key)
            {
                self.0.insert(flag.key, Setting::new(flag, vec![value.into()], variable.into())?);
            }
        }
        Ok(self)
    }

    /// Refuses what cannot be honoured, and notes what changes nothing.
    pub fn check_support(&self) -> Result<(), UsageError> {
        for (flag, state) in table::all() {
            let Some(Setting { values, source }) = self.0.get(&flag.key) else { continue };
            match state {
                State::Refused if *values != ["false"] && *values != ["0"] => {
                    return Err(UsageError(format!("{source} is refused: {}", flag.help)));
                }
                State::HasNoEffect => log::warn!("{source} is not needed: {}", flag.help),
                _ => {}
            }
        }
        Ok(())
    }

    /// As a job file would give them.
    pub fn by_job_key(&self) -> BTreeMap<String, Vec<String>> {
        let given = self.0.iter().filter(|(key, _)| **key != Key::Input);
        given
            .map(|(key, setting)| (table::name_of(*key).replace('-', "_"), setting.values.clone()))
            .collect()
    }

    pub fn switch(&self, key: Key) -> Option<bool> {
        self.text(key).map(|value| value != "false")
    }

    pub fn is_on(&self, key: Key) -> bool {
        self.switch(key) == Some(true)
    }

    pub fn list(&self, key: Key) -> &[String] {
        self.0.get(&key).map_or(&[], |setting| &setting.values)
    }

    pub fn text(&self, key: Key) -> Option<&str> {
        self.list(key).first().map(String::as_str)
    }

    /// `parse` says what a value should have been.
    pub fn each<T, E: Display>(
        &self,
        key: Key,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Vec<T>, UsageError> {
        let invalid = |value: &str, why| {
            UsageError(format!("{} cannot be '{value}': {why}", self.0[&key].source))
        };
        self.list(key).iter().map(|value| parse(value).map_err(|why| invalid(value, why))).collect()
    }

    pub fn one<T, E: Display>(
        &self,
        key: Key,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, UsageError> {
        Ok(self.each(key, parse)?.pop())
    }

    pub fn number<T: FromStr>(&self, key: Key) -> Result<Option<T>, UsageError> {
        self.one(key, |text| text.parse().map_err(|_| "give a whole number"))
    }
}

/// A parser for one of these words, in any letter case.
pub fn among<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&str) -> Result<T, String> {
    move |text| match choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)) {
        Some((_, value)) => Ok(*value),
        None => Err(format!(
            "choose from {}",
            choices.iter().map(|it| it.0).collect::<Vec<_>>().join(", ")
        )),
    }
}
