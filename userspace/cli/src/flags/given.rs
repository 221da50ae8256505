//! Some of the table's flags, as arguments that a command can flatten into its own.

use std::marker::PhantomData;

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};

use super::{
    key::Key,
    settings::{Setting, Settings},
    table::{self, Flag, GROUPS, Group},
};
use crate::usage::UsageError;

pub trait Subset {
    /// `None` if the command does not take the flag.
    fn argument(flag: &Flag, group: &Group) -> Option<Arg>;
}

pub struct Every;

impl Subset for Every {
    fn argument(flag: &Flag, group: &Group) -> Option<Arg> {
        Some(flag.argument(group))
    }
}

pub struct OfOutput;

impl Subset for OfOutput {
    fn argument(flag: &Flag, group: &Group) -> Option<Arg> {
        group.converts.then(|| flag.argument(group))
    }
}

pub type TraceFlags = Given<Every>;
/// For a command that writes traces.
pub type OutputFlags = Given<OfOutput>;

pub struct Given<S> {
    values: Vec<(&'static Flag, Vec<String>)>,
    /// The counters of each `--pmc`.
    pub counter_groups: Vec<Vec<String>>,
    subset: PhantomData<S>,
}

impl<S> Given<S> {
    pub fn settings(&self) -> Result<Settings, UsageError> {
        let mut settings = Settings::default();
        for (flag, values) in &self.values {
            settings.0.insert(
                flag.key,
                Setting::new(flag, values.clone(), format!("--{}", flag.name()))?,
            );
        }
        Ok(settings)
    }
}

impl TraceFlags {
    pub fn parse<'a>(words: impl IntoIterator<Item = &'a str>) -> Result<Self, clap::Error> {
        let command = Command::new("rocprof-bpf").no_binary_name(true).args_override_self(true);
        Self::from_arg_matches(&Self::augment_args(command).try_get_matches_from(words)?)
    }
}

impl<S> FromArgMatches for Given<S> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = table::all().filter_map(|(flag, _)| {
            let values = matches.try_get_many::<String>(flag.name()).ok()??;
            Some((flag, values.cloned().collect()))
        });
        let groups = matches.try_get_occurrences::<String>(table::name_of(Key::Pmc)).ok().flatten();
        let groups = groups.into_iter().flatten().map(|group| group.cloned().collect::<Vec<_>>());
        let counter_groups = groups.filter(|group| !group.is_empty()).collect();
        Ok(Self { values: given.collect(), counter_groups, subset: PhantomData })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.values.extend(Self::from_arg_matches(matches)?.values);
        Ok(())
    }
}

impl<S: Subset> Args for Given<S> {
    fn augment_args(command: Command) -> Command {
        command.args(
            GROUPS
                .iter()
                .flat_map(|group| group.flags.iter().filter_map(|flag| S::argument(flag, group))),
        )
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
