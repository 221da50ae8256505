//! ROCm's `counter_defs.yaml`, in the layout of ROCm 6 or that of ROCm 7.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

const MAX_DEPTH: usize = 16;
/// More than a file of the largest size could spell out, so that only aliases can reach it.
const MAX_NODES: usize = 4 << 20;
const ROCM_7_KEY: &str = "rocprofiler-sdk";

#[derive(Clone, Debug, PartialEq)]
pub enum Definition {
    Basic { block: String, event: u32 },
    Derived(String),
}

#[derive(Debug, Default)]
pub struct Counter {
    pub description: String,
    pub by_target: BTreeMap<String, Definition>,
}

/// By name.
pub type Definitions = BTreeMap<String, Counter>;

/// How a counter is had on some targets.
#[derive(Deserialize)]
struct Recipe {
    /// Only in the layout of ROCm 7.
    #[serde(default)]
    architectures: Vec<String>,
    expression: Option<String>,
    block: Option<String>,
    event: Option<String>,
}

#[derive(Deserialize)]
struct Entry {
    name: Option<String>,
    description: Option<String>,
    /// In the layout of ROCm 7.
    #[serde(default)]
    definitions: Vec<Recipe>,
    /// In that of ROCm 6, by targets with slashes between them.
    #[serde(default)]
    architectures: BTreeMap<String, Recipe>,
}

impl Recipe {
    fn definition(&self) -> Option<Definition> {
        if let Some(expression) = &self.expression {
            return Some(Definition::Derived(expression.clone()));
        }
        let event = self.event.as_ref()?.parse().ok()?;
        Some(Definition::Basic { block: self.block.clone()?, event })
    }
}

impl Entry {
    fn recipes(&self) -> impl Iterator<Item = (&str, &Recipe)> {
        let listed = self.definitions.iter().flat_map(|recipe| {
            recipe.architectures.iter().map(move |target| (&target[..], recipe))
        });
        let keyed = self
            .architectures
            .iter()
            .flat_map(|(targets, recipe)| targets.split('/').map(move |target| (target, recipe)));
        listed.chain(keyed)
    }
}

/// Keys may be in any letter case, and an expression may be a bare number.
fn normalized(value: Value) -> Value {
    match value {
        Value::Object(map) => {
            map.into_iter().map(|(key, value)| (key.to_lowercase(), normalized(value))).collect()
        }
        Value::Array(items) => items.into_iter().map(normalized).collect(),
        Value::Number(number) => number.to_string().into(),
        other => other,
    }
}

fn entries(text: &str) -> Result<Vec<Entry>, String> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_depth: MAX_DEPTH, max_nodes: MAX_NODES, max_events: 2 * MAX_NODES },
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        strict_booleans: true,
        with_snippet: false,
    };
    let top: Option<BTreeMap<String, Value>> =
        serde_saphyr::from_str_with_options(text, options).map_err(|error| error.to_string())?;
    let mut entries = Vec::new();
    for (key, value) in top.unwrap_or_default() {
        let mut value = normalized(value);
        let complain = |error| format!("under '{key}': {error}");
        if key.eq_ignore_ascii_case(ROCM_7_KEY)
            && let Some(counters) = value.get_mut("counters")
        {
            entries.extend(Vec::<Entry>::deserialize(counters.take()).map_err(complain)?);
        } else if value.get("architectures").is_some_and(Value::is_object) {
            let entry = Entry::deserialize(value).map_err(complain)?;
            entries.push(Entry { name: Some(key), ..entry });
        }
    }
    Ok(entries)
}

/// Those of one file, over any of the same name and target.
pub fn add_definitions(text: &str, all: &mut Definitions) -> Result<(), String> {
    let mut is_empty = true;
    for entry in entries(text)? {
        for (target, recipe) in entry.recipes() {
            let Some((name, definition)) = entry.name.clone().zip(recipe.definition()) else {
                let name = entry.name.as_deref().unwrap_or_default();
                return Err(format!(
                    "counter '{name}' needs a name, and an expression or else a block and an event number"
                ));
            };
            let counter = all.entry(name).or_default();
            counter.description = entry.description.clone().unwrap_or_default();
            counter.by_target.insert(target.to_lowercase(), definition);
            is_empty = false;
        }
    }
    if is_empty {
        return Err("it defines no counter: write it as ROCm's counter_defs.yaml is written".into());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEW: &str = "rocprofiler-sdk:\n  counters:\n  - name: WAVES\n    definitions:\n    - architectures: [gfx906, gfx942]\n      block: SQ\n      event: 4\n";
    const OLD: &str =
        "WAVES:\n  architectures:\n    gfx906/gfx942:\n      block: SQ\n      event: 4\n";

    #[test]
    fn both_layouts_mean_the_same_however_they_are_saved() {
        for text in
            [NEW, OLD, &NEW.replace('\n', "\r\n\r\n"), &NEW.to_uppercase(), &OLD.to_uppercase()]
        {
            let mut all = Definitions::new();
            add_definitions(text, &mut all).unwrap();
            let basic = Definition::Basic { block: "SQ".into(), event: 4 };
            assert_eq!(
                all["WAVES"].by_target,
                [("gfx906".into(), basic.clone()), ("gfx942".into(), basic)].into()
            );
        }
    }

    #[test]
    fn anchors_and_merge_keys_work() {
        let text = "A:\n  architectures:\n    gfx906: &sq {block: SQ, event: 4}\n    gfx942: {<<: *sq, event: 5}\n";
        let mut all = Definitions::new();
        add_definitions(text, &mut all).unwrap();
        assert_eq!(
            all["A"].by_target["gfx942"],
            Definition::Basic { block: "SQ".into(), event: 5 }
        );
    }

    #[test]
    fn a_counter_that_is_half_defined_is_named() {
        let problem =
            add_definitions(&NEW.replace("event: 4", "event: four"), &mut Definitions::new())
                .unwrap_err();
        assert!(problem.starts_with("counter 'WAVES' needs"), "{problem}");
    }
}
