//! A whole recording, in memory.

use std::{fs::File, io::BufReader, path::Path};

use rocprof_bpf_model::{
    Call, Definitions, Dispatch, Event, GapReason, Loss, MemoryCopy, ThreadId, arguments, names,
    recording::{Reader, Writer},
};

#[derive(Default)]
pub struct Recording {
    pub definitions: Definitions,
    pub calls: Vec<Call>,
    pub dispatches: Vec<Dispatch>,
    pub copies: Vec<MemoryCopy>,
    pub gaps: Vec<GapReason>,
    pub losses: Vec<Loss>,
    /// Their sum.
    pub lost: u64,
    pub others: Vec<Event>,
}

impl Recording {
    pub fn read(path: &Path) -> Self {
        let mut all = Self::default();
        for event in Reader::new(BufReader::new(File::open(path).unwrap())).unwrap() {
            let event = event.unwrap();
            all.definitions.observe(&event);
            match event {
                Event::Call(call) => all.calls.push(call),
                Event::Dispatch(dispatch) => all.dispatches.push(dispatch),
                Event::Copy(copy) => all.copies.push(copy),
                Event::Gap(ref gap) => {
                    all.gaps.push(gap.reason.clone());
                    all.others.push(event);
                }
                Event::Loss(loss) => {
                    all.lost = all.lost.saturating_add(loss.calls).saturating_add(loss.activities);
                    all.losses.push(loss);
                }
                other => all.others.push(other),
            }
        }
        all.calls.sort_by_key(|call| call.span.start);
        all
    }

    #[track_caller]
    pub fn complete(self) -> Self {
        // The simulated device's own thread switches far more often than `--cpu` will follow.
        let is_of_job = |gap: &&GapReason| !matches!(gap, GapReason::CpuOverBudget { thread, .. } if thread == "sim-device");
        assert_eq!((Vec::from_iter(self.gaps.iter().filter(is_of_job)), self.lost), (vec![], 0));
        assert!(matches!(self.others.last(), Some(Event::End(_))));
        self
    }

    /// Of a trace that has one process with kernels.
    pub fn only_pid(&self) -> u32 {
        self.pid(self.dispatches.first().expect("there is no kernel").origin.thread)
    }

    pub fn pid(&self, thread: ThreadId) -> u32 {
        self.definitions.processes[&self.definitions.threads[&thread].process].pid.host
    }

    pub fn name(&self, call: &Call) -> &str {
        &self.definitions.functions[&call.function].name
    }

    pub fn calls_to(&self, function: &str) -> Vec<&Call> {
        self.calls.iter().filter(|call| self.name(call) == function).collect()
    }

    pub fn argument(&self, call: &Call, name: &str) -> String {
        let mut all =
            arguments::of(call, &self.definitions.functions[&call.function], &self.definitions);
        all.find(|(known, _)| *known == name)
            .unwrap_or_else(|| panic!("no argument {name}"))
            .1
            .to_string()
    }

    pub fn kernel_name(&self, dispatch: &Dispatch) -> String {
        names::demangled(
            &self.definitions.kernels[&dispatch.kernel.expect("a kernel has no name")].symbol,
        )
    }
}

impl crate::Stage {
    /// Returns once a recording that is still being written holds such an event.
    #[track_caller]
    pub fn wait_until_recorded(&self, name: &str, is_it: impl Fn(&Event) -> bool) {
        crate::servers::eventually(|| {
            let file = File::open(self.path(format!("{name}_results.rpb")))?;
            let mut so_far = Reader::new(BufReader::new(file))?.map_while(Result::ok);
            anyhow::ensure!(so_far.any(|event| is_it(&event)), "{name} never had the event");
            Ok(())
        });
    }

    /// Copies a recording, with each event changed.
    pub fn rewrite(&self, from: &str, to: &str, mut change: impl FnMut(&mut Event)) {
        let mut output = Writer::new(File::create(self.path(to)).unwrap()).unwrap();
        for event in Reader::new(BufReader::new(File::open(self.path(from)).unwrap())).unwrap() {
            let mut event = event.unwrap();
            change(&mut event);
            output.write(event).unwrap();
        }
        output.flush().unwrap();
    }
}
