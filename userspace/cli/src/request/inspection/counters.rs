//! `--pmc`. Which GPU will run the kernels is not known yet, so there is a plan for each target.

use std::collections::BTreeSet;

use rocprof_bpf_collector::inspection::Plan;
use rocprof_bpf_model as model;

use super::{
    definitions::{Counter, Definition, Definitions},
    formulas::{Compiler, Problem},
};
use crate::request::UsageError;

const MAX_COUNTERS: usize = 256;

/// With the name as it is defined, whatever the letter case of `name`.
pub fn find<'a>(name: &str, all: &'a Definitions) -> Result<(&'a String, &'a Counter), UsageError> {
    let distance =
        |known: &String| strsim::levenshtein(&known.to_uppercase(), &name.to_uppercase());
    match all.get_key_value(name).or_else(|| all.iter().min_by_key(|(known, _)| distance(known))) {
        Some(found) if distance(found.0) == 0 => Ok(found),
        Some((known, _)) if distance(known) <= 3 => {
            Err(format!("there is no counter {name}; did you mean {known}?"))
        }
        _ => Err(format!("there is no counter {name}: see --list-avail")),
    }
    .map_err(UsageError)
}

fn described((name, counter): (&String, &Counter)) -> model::Counter {
    let definitions = counter.by_target.iter().map(|(target, definition)| match definition {
        Definition::Basic { block, .. } => (target.clone(), block.clone(), String::new()),
        Definition::Derived(expression) => (target.clone(), String::new(), expression.clone()),
    });
    model::Counter {
        name: name.clone(),
        description: counter.description.clone(),
        definitions: definitions.collect(),
    }
}

pub fn add_to(plan: &mut Plan, names: &[&str], all: &Definitions) -> Result<(), UsageError> {
    if names.len() > MAX_COUNTERS {
        return Err(UsageError(format!(
            "a pass takes at most {MAX_COUNTERS} counters: split them over pmc: lines"
        )));
    }
    let wanted = &mut plan.description.counters;
    for name in names {
        let counter = described(find(name, all)?);
        wanted.extend((!wanted.contains(&counter)).then_some(counter));
    }
    let targets: BTreeSet<_> = all.values().flat_map(|it| it.by_target.keys()).collect();
    let orders = plan.order.counters.insert(Vec::new());
    for target in targets {
        let (mut compiler, mut formulas, mut lacking) =
            (Compiler::new(all, target), Vec::new(), Vec::new());
        for model::Counter { name, .. } in wanted.iter() {
            match compiler.formula(name) {
                Ok(formula) => formulas.push(formula),
                Err(Problem::Undefined) => lacking.push(name.clone()),
                Err(Problem::Malformed(why)) => {
                    return Err(UsageError(format!(
                        "the expression of {name} for {target} is wrong: {why}"
                    )));
                }
            }
        }
        orders.extend(lacking.is_empty().then(|| (target.clone(), compiler.hardware)));
        plan.formulas
            .insert(target.clone(), if lacking.is_empty() { Ok(formulas) } else { Err(lacking) });
    }
    Ok(())
}
