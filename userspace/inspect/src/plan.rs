//! What to measure inside dispatches. Which GPU will run them is not known yet, so counters are
//! planned for each target.

use std::collections::{BTreeMap, BTreeSet};

use rocprof_bpf_model::{self as model, Inspection};
use rocprof_bpf_records::order::{ByTarget, Order};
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
    #[error("a thread trace reads only the SQ block's own counters, and {0} is none")]
    NotOfSq(String),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    pub order: Order,
    pub description: Inspection,
    /// By GPU target: the formula of each counter, or the names of those that it lacks.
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
    fn compile_for(&mut self, target: &str, all: &Definitions) -> Result<(), PlanError> {
        let mut compiler = Compiler::new(all, target);
        let mut formulas = Vec::new();
        let mut lacking = Vec::new();
        for model::Counter { name, .. } in &self.description.counters {
            match compiler.formula(name) {
                Ok(formula) => formulas.push(formula),
                Err(Problem::Undefined) => lacking.push(name.clone()),
                Err(Problem::Malformed(why)) => {
                    return Err(PlanError::Malformed {
                        name: name.clone(),
                        target: target.into(),
                        why,
                    });
                }
            }
        }
        let orders = self.order.counters.get_or_insert_default();
        if lacking.is_empty() {
            orders.push((target.into(), compiler.hardware));
            self.formulas.insert(target.into(), Ok(formulas));
        } else {
            self.formulas.insert(target.into(), Err(lacking));
        }
        Ok(())
    }

    /// Those to read around each dispatch.
    pub fn add_counters(&mut self, names: &[&str], all: &Definitions) -> Result<(), PlanError> {
        if names.len() > MAX_COUNTERS {
            return Err(PlanError::TooMany);
        }
        for name in names {
            let (name, counter) = find(name, all)?;
            if !self.description.counters.iter().any(|known| known.name == *name) {
                self.description.counters.push(described(name, counter));
            }
        }
        let targets: BTreeSet<_> =
            all.values().flat_map(|counter| counter.by_target.keys()).collect();
        targets.into_iter().try_for_each(|target| self.compile_for(target, all))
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
