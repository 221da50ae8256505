//! What to measure inside dispatches. Which GPU will run them is not known yet, so counters are
//! planned for each target.

use std::collections::{BTreeMap, BTreeSet};

use rocprof_bpf_model::{self as model, Inspection};
use rocprof_bpf_records::order::{self, ByTarget, Order};
use serde::{Deserialize, Serialize};

use crate::counters::{Compiler, Counter, Definition, Definitions, Formula, Problem};

const MAX_COUNTERS: usize = 256;
const MAX_TRACE_COUNTERS: usize = 8;
const MAX_TYPOS: usize = 3;

#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    #[error("there is no counter {name}; did you mean {nearest}?")]
    Misspelt { name: String, nearest: String },
    #[error("there is no counter {0}: see --list-avail")]
    Unknown(String),
    #[error("a pass takes at most {MAX_COUNTERS} counters: split them over pmc: lines")]
    TooMany,
    #[error("--att-perfcounters takes at most {MAX_TRACE_COUNTERS} counters")]
    TooManyInTrace,
    #[error("the expression of {name} for {target} is wrong: {why}")]
    Malformed { name: String, target: String, why: String },
    #[error("a thread trace reads only the SQ block's own counters, and {0} is not one of them")]
    NotOfSq(String),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    pub order: Order,
    pub description: Inspection,
    /// Of counters, in the order in which they take turns. Mostly there is one.
    pub groups: Vec<Group>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Group {
    /// Indices into the description's counters.
    pub members: Vec<usize>,
    /// By GPU target: the formula of each member, or the names of those that it lacks.
    pub formulas: BTreeMap<String, Result<Vec<Formula>, Vec<String>>>,
}

/// With the name as it is defined, whatever the letter case of `name`.
fn find<'a>(name: &str, all: &'a Definitions) -> Result<(&'a String, &'a Counter), PlanError> {
    let distance =
        |known: &String| strsim::levenshtein(&known.to_uppercase(), &name.to_uppercase());
    match all.get_key_value(name).or_else(|| all.iter().min_by_key(|(known, _)| distance(known))) {
        Some((known, counter)) if distance(known) == 0 => Ok((known, counter)),
        Some((known, _)) if distance(known) <= MAX_TYPOS => {
            Err(PlanError::Misspelt { name: name.into(), nearest: known.clone() })
        }
        _ => Err(PlanError::Unknown(name.into())),
    }
}

fn described(name: &str, counter: &Counter) -> model::Counter {
    let definitions = counter.by_target.iter().map(|(target, definition)| match definition {
        Definition::Basic { block, .. } => (target.clone(), block.clone(), String::new()),
        Definition::Derived(expression) => (target.clone(), String::new(), expression.clone()),
    });
    model::Counter {
        name: name.into(),
        description: counter.description.clone(),
        definitions: definitions.collect(),
    }
}

impl Plan {
    /// Returns the hardware's counters that the group needs, if the target has them all.
    fn compile_for(
        &mut self,
        group: &mut Group,
        target: &str,
        all: &Definitions,
    ) -> Result<Option<Vec<order::Counter>>, PlanError> {
        let mut compiler = Compiler::new(all, target);
        let mut formulas = Vec::new();
        let mut lacking = Vec::new();
        for member in &group.members {
            let name = self.description.counters[*member].name.clone();
            match compiler.formula(&name) {
                Ok(formula) => formulas.push(formula),
                Err(Problem::Undefined) => lacking.push(name),
                Err(Problem::Malformed(why)) => {
                    return Err(PlanError::Malformed { name, target: target.into(), why });
                }
            }
        }
        self.order.wants_coordinates |= formulas.iter().any(Formula::needs_coordinates);
        let has_all = lacking.is_empty();
        group.formulas.insert(target.into(), if has_all { Ok(formulas) } else { Err(lacking) });
        Ok(has_all.then_some(compiler.hardware))
    }

    /// Its index among the description's counters.
    fn describe(&mut self, name: &str, all: &Definitions) -> Result<usize, PlanError> {
        let (name, counter) = find(name, all)?;
        let counters = &mut self.description.counters;
        let known = counters.iter().position(|known| known.name == *name);
        Ok(known.unwrap_or_else(|| {
            counters.push(described(name, counter));
            counters.len() - 1
        }))
    }

    /// Adds counters to read together around a dispatch.
    pub fn add_group(&mut self, names: &[&str], all: &Definitions) -> Result<(), PlanError> {
        let planned: usize = self.groups.iter().map(|group| group.members.len()).sum();
        if planned + names.len() > MAX_COUNTERS {
            return Err(PlanError::TooMany);
        }
        let mut group = Group::default();
        for name in names {
            let member = self.describe(name, all)?;
            if !group.members.contains(&member) {
                group.members.push(member);
            }
        }
        let targets: BTreeSet<_> =
            all.values().flat_map(|counter| counter.by_target.keys()).collect();
        let mut hardware = ByTarget::new();
        for target in targets {
            let needed = self.compile_for(&mut group, target, all)?;
            hardware.extend(needed.map(|counters| (target.clone(), counters)));
        }
        match self.order.counters {
            None => self.order.counters = Some(hardware),
            Some(_) => self.order.further_groups.push(hardware),
        }
        self.groups.push(group);
        Ok(())
    }

    /// Those for a thread trace to read, each with its mask of SIMDs. Returns their events and
    /// masks, for each target that has them all.
    pub fn add_trace_counters(
        &mut self,
        wanted: &[(&str, u32)],
        all: &Definitions,
    ) -> Result<ByTarget<(u32, u32)>, PlanError> {
        if wanted.len() > MAX_TRACE_COUNTERS {
            return Err(PlanError::TooManyInTrace);
        }
        let mut by_target = BTreeMap::<String, Vec<_>>::new();
        for &(name, simds) in wanted {
            let (name, counter) = find(name, all)?;
            let mut is_of_sq = false;
            for (target, definition) in &counter.by_target {
                if let Definition::Basic { block, event } = definition
                    && block == "SQ"
                {
                    by_target.entry(target.clone()).or_default().push((*event, simds));
                    is_of_sq = true;
                }
            }
            if !is_of_sq {
                return Err(PlanError::NotOfSq(name.clone()));
            }
            self.description.trace_counters.push(name.clone());
        }
        Ok(by_target.into_iter().filter(|(_, events)| events.len() == wanted.len()).collect())
    }
}
