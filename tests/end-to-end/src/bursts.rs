//! The `bursts` workload: it does what it is told, and says how long it took.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Command, Stdio},
};

pub struct Bursts {
    child: Child,
    answers: BufReader<ChildStdout>,
    /// The workload's own, which is not the child's if that launches it.
    pid: u32,
}

impl Bursts {
    /// Returns once HIP has started.
    pub fn start(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut bursts =
            Self { answers: BufReader::new(child.stdout.take().unwrap()), child, pid: 0 };
        bursts.pid = bursts.measure("pid", 0).0 as u32;
        bursts.nanoseconds("launch", 1);
        bursts
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn launcher_pid(&self) -> u32 {
        self.child.id()
    }

    /// The nanoseconds and the allocations that each of `count` took.
    pub fn measure(&mut self, what: &str, count: u64) -> (f64, f64) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{what} {count}").unwrap();
        let answer = (&mut self.answers).lines().find_map(|line| {
            let (time, allocations) = line.as_ref().unwrap().split_once(' ')?;
            Some((time.parse().ok()?, allocations.parse().ok()?))
        });
        answer.expect("the workload ended")
    }

    pub fn nanoseconds(&mut self, what: &str, count: u64) -> f64 {
        self.measure(what, count).0
    }
}

impl Drop for Bursts {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let _ = self.child.wait();
    }
}
