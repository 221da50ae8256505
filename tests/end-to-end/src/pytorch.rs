//! PyTorch jobs, and whether a trace of one says what PyTorch's profiler and the device say.

use std::{collections::BTreeMap, process::Command};

use rocprof_bpf_model::{Dispatch, Event, Input, Operator, OperatorCall, OperatorEnding, Phase};
use serde_json::{Value, json};
use testbed::pytorch::{self, PYTORCH_ROCM};

use crate::{Recording, Running, Stage, device_log};

pub fn stage() -> Stage {
    Stage::new(PYTORCH_ROCM)
}

/// `job.py` with these arguments, with the shim.
pub fn job(stage: &Stage, arguments: &str) -> Command {
    stage.application(&pytorch::script("job.py").unwrap(), arguments)
}

/// The same, as the tracer launches it.
pub fn launcher(stage: &Stage, flags: &str, arguments: &str) -> Command {
    stage.launcher(flags, &pytorch::script("job.py").unwrap(), arguments)
}

/// Each call of an operator, in the order of their beginnings.
pub fn calls(trace: &Recording) -> Vec<(&OperatorCall, &Operator)> {
    let calls = trace.others.iter().filter_map(|event| match event {
        Event::OperatorCall(call) => Some((call, &trace.definitions.operators[&call.operator])),
        _ => None,
    });
    let mut calls = Vec::from_iter(calls);
    calls.sort_by_key(|(call, _)| call.correlation);
    calls
}

pub fn operator_of<'a>(trace: &'a Recording, kernel: &Dispatch) -> Option<&'a Operator> {
    Some(&trace.definitions.operators[&kernel.origin.operator?.operator])
}

/// Each operator's name, depth, sizes and types. Then each scope's name.
type Outline = (Vec<Value>, Vec<String>);

fn outline_of_profile(profile: &Value) -> Outline {
    let of = |category: &str| {
        let events = profile["traceEvents"].as_array().unwrap().iter();
        let mut events = Vec::from_iter(events.filter(|event| event["cat"] == category));
        events.sort_by_key(|event| event["args"]["Ev Idx"].as_u64());
        events
    };
    let mut ends = Vec::<f64>::new();
    let describe = |event: &Value| {
        let [start, length] = ["ts", "dur"].map(|field| event[field].as_f64().unwrap());
        ends.retain(|end| *end > start + length / 2.0);
        let depth = ends.len();
        ends.push(start + length);
        let list = |name| event["args"].get(name).cloned().unwrap_or(json!([]));
        json!([event["name"], depth, list("Input Dims"), list("Input type")])
    };
    let operators = of("cpu_op").into_iter().map(describe).collect();
    (
        operators,
        of("user_annotation").iter().map(|event| event["name"].as_str().unwrap().into()).collect(),
    )
}

fn outline_of_trace(trace: &Recording) -> Outline {
    let markers = trace
        .others
        .iter()
        .filter_map(|event| if let Event::Marker(marker) = event { Some(marker) } else { None });
    let mut markers = Vec::from_iter(markers);
    markers.sort_by_key(|marker| marker.correlation);
    let compared =
        markers.iter().find(|marker| &*marker.message == "compared").expect("no scope").span;
    let is_within = |time| (compared.start..compared.end()).contains(&time);
    let mut depths = BTreeMap::new();
    let mut describe = |(call, operator): (&OperatorCall, &Operator)| {
        let depth = call.parent.map_or(0, |parent| depths[&parent] + 1);
        depths.insert(call.correlation, depth);
        let types = operator.inputs.iter().flatten().map(|input| match input {
            Input::Tensor(tensor) => &tensor.element,
            Input::Tensors(_) => "TensorList",
            Input::Value { kind, .. } => kind,
        });
        let sizes: Value = serde_json::from_str(&operator.shapes().unwrap()).unwrap();
        json!([operator.name, depth, sizes, Vec::from_iter(types)])
    };
    let mut calls = calls(trace);
    calls.retain(|(call, _)| call.ending != OperatorEnding::Replayed && is_within(call.span.start));
    markers.retain(|marker| is_within(marker.span.start));
    (
        calls.into_iter().map(&mut describe).collect(),
        markers.iter().map(|marker| marker.message.to_string()).collect(),
    )
}

/// As the stand-in for the device layer works it out.
fn tag_of(name: &str) -> u64 {
    name.bytes().fold(0, |tag, byte| (tag * 31 + u64::from(byte)) % 1_000_000_007)
}

/// Every kernel is in the trace, with the operator that the device heard of from PyTorch.
#[track_caller]
pub fn assert_kernels_have_their_operators(stage: &Stage, trace: &Recording, pid: u32) {
    device_log::assert_equals(stage, trace, pid);
    let logged = device_log::kernels(stage, pid);
    let own = trace.dispatches.iter().filter(|kernel| trace.pid(kernel.origin.thread) == pid);
    for kernel in own.filter(|kernel| !trace.kernel_name(kernel).starts_with("__amd")) {
        let name = &operator_of(trace, kernel).unwrap_or_else(|| panic!("{kernel:?}")).name;
        match logged.iter().find(|work| work.ran_at(kernel.timing)).unwrap().tag {
            0 => {
                assert!(["aten::mm", "aten::addmm", "aten::bmm"].contains(&name.as_str()), "{name}")
            }
            tag => assert_eq!(tag, tag_of(name), "{name} for {kernel:?}"),
        }
    }
}

/// Of the task `beside_profiler`, with three steps.
#[track_caller]
pub fn assert_equals_profile(stage: &Stage, trace: &Recording) {
    let (ours, our_scopes) = outline_of_trace(trace);
    let (theirs, their_scopes) =
        outline_of_profile(&serde_json::from_str(&stage.read("profile.json")).unwrap());
    for (index, (ours, theirs)) in ours.iter().zip(&theirs).enumerate() {
        assert_eq!(ours.to_string(), theirs.to_string(), "operator {index}");
    }
    assert_eq!((ours.len(), our_scopes), (theirs.len(), their_scopes));
    assert!(ours.len() > 3000, "{}", ours.len());
    assert_kernels_have_their_operators(stage, trace, trace.only_pid());

    let is_replayed = |kernel: &&Dispatch| {
        let launch = kernel.origin.outermost_call().unwrap().function;
        trace.definitions.functions[&launch].name == "hipGraphLaunch"
    };
    let gemms_of = |kernels: Vec<&Dispatch>| {
        let operators = kernels.into_iter().filter_map(|kernel| operator_of(trace, kernel));
        let gemms = operators.filter(|it| it.name.ends_with("mm") && it.phase == Phase::Backward);
        crate::counts(gemms.map(|it| (it.module.clone().unwrap(), it.shapes())))
    };
    let (replayed, launched) =
        trace.dispatches.iter().filter(|it| it.origin.operator.is_some()).partition(is_replayed);
    let replayed = gemms_of(replayed);
    assert!(replayed.len() > 10, "{replayed:?}");
    assert_eq!(
        replayed,
        gemms_of(launched),
        "the graph is one step of training, launched as often"
    );
}

/// Attaches so many times to a job as it trains. Its losses must be those of one that nobody traces.
pub fn assert_attaching_changes_nothing(stage: &Stage, times: usize) {
    let mut training = Running::start(&mut job(stage, "train plain 0"));
    training.wait_for_stdout("0x");
    for _ in 0..times {
        let tracer = stage.start_tracing(&format!("--pid {} -f rpb -o visit", training.pid()));
        let before = training.stdout().lines().count();
        training.wait_until("two more steps", |it| it.stdout().lines().count() > before + 2);
        tracer.interrupt();
        let trace = stage.recording("visit");
        let heads =
            calls(&trace).into_iter().filter(|(_, it)| it.module.as_deref() == Some("head"));
        assert!(heads.count() > 0 && trace.lost == 0, "{:?}", trace.gaps);
    }
    let losses = training.finish().succeeded().stdout;
    let mut untraced = job(stage, &format!("train plain {}", losses.lines().count()));
    assert!(
        losses == Running::start(untraced.env_remove("HSA_TOOLS_LIB")).finish().succeeded().stdout
    );
}
