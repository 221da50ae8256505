//! `crash`

use rocprof_bpf_analysis::crash::{
    Cause, Crash, Crashes, Lack, Memory, Place, Relation, Suspect, Tensors, Thread,
};
use rocprof_bpf_model::{Frame, Phase};

use super::{for_what, notes};
use crate::words::{self, counted, date, duration, shortened};

const FRAMES: usize = 6;
const HOLDINGS: usize = 8;

fn bytes(count: u64) -> String {
    words::bytes(count as f64)
}

fn stack(frames: &[Frame]) -> String {
    let line = |frame: &Frame| format!("        {}\n", shortened(&frame.brief(), 200));
    let until_main = frames.iter().position(|frame| frame.function == "main");
    frames.iter().take(until_main.map_or(FRAMES, |place| FRAMES.min(place + 1))).map(line).collect()
}

/// Such as ` by hipMalloc in "forward"`.
fn by_whom(call: Option<&str>, marker: Option<&str>) -> String {
    let call = call.map(|call| format!(" by {}", shortened(call, 80)));
    let marker = marker.map(|marker| format!(" in \"{}\"", shortened(marker, 120)));
    call.into_iter().chain(marker).collect()
}

fn asker(place: &Place) -> String {
    by_whom(place.call.as_deref(), place.marker.as_deref()) + &for_what(&place.model)
}

fn place(verb: &str, place: &Place) -> String {
    let whom = asker(place);
    format!("    {verb} {} earlier{whom}\n{}", duration(place.before_ns), stack(&place.stack))
}

fn memory(opening: &str, memory: &Memory) -> String {
    let offset = bytes(memory.offset);
    let relation = match (memory.relation, memory.offset) {
        (Relation::Inside, 0) => "at the start of".into(),
        (Relation::Inside, _) => format!("{offset} into"),
        (Relation::PastEnd, 0) => "just past the end of".into(),
        (Relation::PastEnd, _) => format!("{offset} past the end of"),
        (Relation::BeforeStart, _) => format!("{offset} before the start of"),
    };
    let state = if memory.freed.is_some() { ", which had been freed" } else { "" };
    let mut text = format!(
        "  {opening} {relation} {} at {:#x}{state}:\n",
        bytes(memory.bytes),
        memory.address
    );
    text += &place("allocated", &memory.allocated);
    text.extend(memory.freed.as_ref().map(|freed| place("freed", freed)));
    text
}

fn address(crash: &Crash, address: u64) -> String {
    let opening = format!("The page at {address:#x} is");
    let Some((first, others)) = crash.memory.split_first() else {
        return match crash.knows_all_memory {
            true => format!(
                "  {opening} in nothing that ROCm ever allocated: it is a wild pointer, or host memory that is not pinned.\n"
            ),
            false => format!(
                "  {opening} in nothing that is known to be allocated. It may have been freed long ago.\n"
            ),
        };
    };
    memory(&opening, first)
        + &others.iter().map(|other| memory("It is also", other)).collect::<String>()
}

fn suspect(suspect: &Suspect) -> String {
    let mut text = format!("    {}", shortened(&suspect.name, 200));
    text.extend(suspect.stream.map(|stream| format!(", stream {stream}")));
    text.extend(suspect.dispatch.map(|number| format!(", dispatch {number}")));
    if let Some(graph) = &suspect.graph {
        text += &format!(
            "\n      kernel {} of {} in launch {} of the graph",
            graph.node, graph.nodes, graph.launch
        );
        text.extend(graph.executable.map(|address| format!(" {address:#x}")));
    }
    let whom =
        by_whom(suspect.call.as_deref(), suspect.marker.as_deref()) + &for_what(&suspect.model);
    text + &format!(
        "\n      launched {} earlier{whom}\n{}",
        duration(suspect.before_ns),
        stack(&suspect.stack)
    )
}

fn work(crash: &Crash) -> String {
    let is_fault = matches!(crash.cause, Cause::MemoryFault | Cause::QueueError);
    let mut text = String::from(match (crash.running.len(), is_fault) {
        (0, true) => "  No kernel of the recording was running.\n",
        (0, false) => "",
        (1, true) => "  This was running:\n",
        (_, true) => "  These were running, and any of them may be at fault:\n",
        (_, false) => "  On the GPU, not finished:\n",
    });
    text.extend(crash.running.iter().map(suspect));
    if let Some(next) = crash.queued.first() {
        let name = shortened(&next.name, 120);
        text += &format!("  Only queued: {}, beginning with {name}\n", crash.queued_count);
    }
    text
}

fn tensors(tensors: &Tensors) -> String {
    let unused = tensors.reserved_bytes.saturating_sub(tensors.in_use_bytes);
    let mut text = format!(
        "  PyTorch had reserved {}: {} were in tensors, and {} were free in pieces.\n",
        bytes(tensors.reserved_bytes),
        bytes(tensors.in_use_bytes),
        bytes(unused)
    );
    let Some(mut rest) = tensors.peak_bytes else { return text };
    text += &format!("  At their peak, tensors took {}:\n", bytes(rest));
    for held in tensors.at_peak.iter().take(HOLDINGS) {
        let maker = match &held.module {
            Some(module) => format!("by {}, {}", shortened(module, 120), held.phase.name()),
            None if held.phase == Phase::Forward => {
                "outside any module, as weights and inputs are".into()
            }
            None => format!("outside any module, {}", held.phase.name()),
        };
        text += &format!("    {:>9} made {maker}\n", bytes(held.bytes));
        rest = rest.saturating_sub(held.bytes);
    }
    text.extend((rest > 0).then(|| format!("    {:>9} made by others\n", bytes(rest))));
    text
}

fn lack(lack: &Lack) -> String {
    let whom = asker(&lack.asked);
    let mut text =
        format!("  It asked for {}{whom}.\n{}", bytes(lack.asked_bytes), stack(&lack.asked.stack));
    text.extend(lack.tensors.as_ref().map(tensors));
    let total = lack.total_bytes.map(|total| format!(" of the GPU's {}", bytes(total)));
    text += &format!("  It held {}{}.\n", bytes(lack.held_bytes), total.unwrap_or_default());
    let mut rest = lack.held_bytes;
    for held in lack.held.iter().take(HOLDINGS) {
        let whom = asker(&held.place);
        let whom = if whom.is_empty() { " by no traced call".into() } else { whom };
        text += &format!(
            "    {:>9} in {}{whom}\n",
            bytes(held.bytes),
            counted(held.count, "allocation")
        );
        text += &stack(&held.place.stack);
        rest = rest.saturating_sub(held.bytes);
    }
    text.extend((rest > 0).then(|| format!("    {:>9} in others\n", bytes(rest))));
    text.extend((!lack.neighbours.is_empty()).then_some("  Other processes held:\n"));
    for neighbour in &lack.neighbours {
        let name =
            [&neighbour.container[..], &neighbour.name].into_iter().filter(|it| !it.is_empty());
        let name = shortened(&name.collect::<Vec<_>>().join("/"), 200);
        text += &format!("    {:>9} {name} (pid {})\n", bytes(neighbour.bytes), neighbour.pid);
    }
    text
}

fn thread(thread: &Thread) -> String {
    let mut text = format!(
        "  The last calls of thread {} ({}){}:\n",
        thread.tid,
        shortened(&thread.name, 60),
        for_what(&thread.model)
    );
    for call in &thread.calls {
        let state = if call.is_unfinished { ", which had not returned" } else { "" };
        let what = format!("{}({})", shortened(&call.name, 80), shortened(&call.arguments, 160));
        text += &format!("    {:>9} earlier: {what}{state}\n", duration(call.before_ns));
    }
    text + &thread.calls.last().map(|call| stack(&call.stack)).unwrap_or_default()
}

fn one(crash: &Crash) -> String {
    let gpu = crash.gpu.as_ref().map(|gpu| format!(", on GPU {gpu}")).unwrap_or_default();
    let who = format!("{} (pid {})", shortened(&crash.process, 200), crash.pid);
    let mut text =
        format!("{who} at {}{gpu}: {}\n", date(crash.unix_ns), shortened(&crash.summary, 300));
    text.extend(crash.address.map(|at| address(crash, at)));
    text.extend(crash.out_of_memory.as_ref().map(lack));
    if crash.cause != Cause::OutOfMemory {
        text += &work(crash);
    }
    if matches!(crash.cause, Cause::Signal | Cause::Exit) {
        text.extend(crash.threads.iter().map(thread));
    } else {
        text.extend(crash.signal.map(|signal| format!("  Then signal {signal} ended it.\n")));
        text.extend(crash.exit_code.map(|code| format!("  Then it exited with status {code}.\n")));
    }
    text + &notes("  ", &crash.notes)
}

pub fn crash(crashes: &Crashes) -> String {
    match &crashes.crashes[..] {
        [] => "No process in the recording faulted, ran out of GPU memory, or failed.".into(),
        all => all.iter().map(one).collect::<Vec<_>>().join("\n"),
    }
}
