//! ROCm's `counter_defs.yaml`, in the layout of ROCm 6 or that of ROCm 7.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use saphyr_parser::{Event, Parser};
use serde_json::{Map, Value};

use crate::request::{UsageError, text_file};

const MAX_MEBIBYTES: u64 = 16;
const MAX_DEPTH: usize = 16;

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

/// Keys are in lower case, unless they begin a counter of ROCm 6. Every scalar is text.
fn tree(text: &str) -> Result<Value, String> {
    let mut open: Vec<Vec<Value>> = vec![Vec::new()];
    for event in Parser::new_from_str(text) {
        let (event, span) =
            event.map_err(|it| format!("line {}: {}", it.marker().line(), it.info()))?;
        let value: Value = match event {
            Event::Alias(_) => {
                return Err(format!(
                    "line {}: YAML aliases are not supported; write the value out",
                    span.start.line()
                ));
            }
            Event::MappingStart(..) | Event::SequenceStart(..) if open.len() > MAX_DEPTH => {
                return Err(format!("line {}: it is nested too deeply", span.start.line()));
            }
            Event::MappingStart(..) | Event::SequenceStart(..) => {
                open.push(Vec::new());
                continue;
            }
            Event::Scalar(text, ..) => text.into(),
            Event::SequenceEnd => open.pop().into(),
            Event::MappingEnd => {
                let (mut items, mut map) = (open.pop().into_iter().flatten(), Map::new());
                while let (Some(Value::String(key)), Some(value)) = (items.next(), items.next()) {
                    map.insert(
                        if open.len() > 1 || value.get("counters").is_some() {
                            key.to_lowercase()
                        } else {
                            key
                        },
                        value,
                    );
                }
                map.into()
            }
            _ => continue,
        };
        if let Some(items) = open.last_mut() {
            items.push(value);
        }
    }
    Ok(open.pop().and_then(|mut it| it.pop()).unwrap_or_default())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

fn definition(node: &Value) -> Option<Definition> {
    match node["expression"].as_str() {
        Some(expression) => Some(Definition::Derived(expression.into())),
        None => Some(Definition::Basic {
            block: node["block"].as_str()?.into(),
            event: node["event"].as_str()?.parse().ok()?,
        }),
    }
}

pub fn add(text: &str, all: &mut Definitions) -> Result<(), String> {
    let (root, mut count) = (tree(text)?, 0);
    let listed = items(&root["rocprofiler-sdk"]["counters"])
        .map(|it| (it["name"].as_str().unwrap_or_default(), it));
    for (name, node) in listed.chain(entries(&root).map(|(name, it)| (name.as_str(), it))) {
        let new = items(&node["definitions"]).flat_map(|it| {
            items(&it["architectures"]).filter_map(Value::as_str).map(move |target| (target, it))
        });
        let old = entries(&node["architectures"])
            .flat_map(|(targets, it)| targets.split('/').map(move |target| (target, it)));
        for (target, found) in new.chain(old) {
            let found = definition(found).filter(|_| !name.is_empty());
            let found = found.ok_or_else(|| format!("counter '{name}' needs a name, and an expression or else a block and an event number"))?;
            let counter = all.entry(name.into()).or_default();
            node["description"].as_str().unwrap_or_default().clone_into(&mut counter.description);
            counter.by_target.insert(target.to_lowercase(), found);
            count += 1;
        }
    }
    if count == 0 {
        Err("it defines no counter: write it as ROCm's counter_defs.yaml is written".into())
    } else {
        Ok(())
    }
}

/// Those of the first ROCm that has any, and over them the user's.
pub fn load(library_folders: &[PathBuf], extra: Option<&str>) -> Result<Definitions, UsageError> {
    let installed = library_folders
        .iter()
        .map(|it| it.join("../share/rocprofiler-sdk/counter_defs.yaml"))
        .find(|it| it.is_file());
    let mut all = Definitions::new();
    for path in installed.as_deref().into_iter().chain(extra.map(Path::new)) {
        add(&text_file::read(path, MAX_MEBIBYTES)?, &mut all)
            .map_err(|problem| UsageError(format!("{}: {problem}", path.display())))?;
    }
    let fix = "ROCm's counter_defs.yaml was not found: install rocprofiler-sdk, or give --rocm-root or --extra-counters";
    if all.is_empty() { Err(UsageError(fix.into())) } else { Ok(all) }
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
            add(text, &mut all).unwrap();
            let basic = Definition::Basic { block: "SQ".into(), event: 4 };
            assert_eq!(
                all["WAVES"].by_target,
                [("gfx906".into(), basic.clone()), ("gfx942".into(), basic)].into()
            );
        }
    }

    #[test]
    fn a_counter_that_is_half_defined_is_named() {
        let problem =
            add(&NEW.replace("event: 4", "event: four"), &mut Definitions::new()).unwrap_err();
        assert!(problem.starts_with("counter 'WAVES' needs"), "{problem}");
    }
}
