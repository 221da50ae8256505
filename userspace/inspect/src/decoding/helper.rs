//! The process that disassembles and decodes. Its input comes from a traced process, and AMD's
//! libraries were not written for that, so it is not root and it may die.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
    os::{fd::AsFd, unix::process::CommandExt},
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use rustix::{
    process::{Gid, Resource, Rlimit, Uid, geteuid, getrlimit, setrlimit},
    thread::{self, CapabilitySet, CapabilitySets},
};
use serde::{Deserialize, Serialize};

use super::{
    comgr::{CodeObject, Comgr, FindSource},
    decoder::{Decoder, Listener, Record},
    listing::{Function, Instruction, Listing, Place},
};

/// The program that exports calls [`serve`] when this is its one argument.
pub const COMMAND: &str = "__decode";
const NOBODY: u32 = 65534;

#[derive(Default, Serialize, Deserialize)]
pub struct Request {
    pub user: Option<(u32, u32)>,
    pub comgr: PathBuf,
    pub decoder: Option<PathBuf>,
    /// Each with its id and its GPU target.
    pub code_objects: Vec<(u32, String, PathBuf)>,
    pub traces: Vec<PathBuf>,
    pub addresses: Vec<Place>,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    /// Precedes any record that names one of its instructions.
    Function(Function),
    /// The records that follow are of the request's trace with this index.
    Trace(usize),
    Record(Record),
    Failure(String),
}

pub fn ask(request: &Request, mut take: impl FnMut(Answer) -> io::Result<()>) -> io::Result<()> {
    let mut command = Command::new("/proc/self/exe");
    let mut child = command
        .arg0("rocprof-bpf")
        .arg(COMMAND)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut converse = || {
        child
            .stdin
            .take()
            .map(|mut input| input.write_all(&serde_json::to_vec(request)?))
            .transpose()?;
        let mut lines =
            child.stdout.take().into_iter().flat_map(|output| BufReader::new(output).lines());
        lines.try_for_each(|line| take(serde_json::from_str(&line?)?))
    };
    let outcome = converse();
    let status = child.wait()?;
    if status.success() {
        outcome
    } else {
        outcome.and(Err(io::Error::other(format!("AMD's decoder or disassembler died ({status})"))))
    }
}

struct Server {
    output: BufWriter<File>,
    comgr: Comgr,
    code_objects: BTreeMap<u32, CodeObject>,
    listing: Listing,
}

/// If nobody listens any more, the work is of no use.
fn answer(output: &mut impl Write, answer: &Answer) {
    if serde_json::to_writer(&mut *output, answer).is_err() || writeln!(output).is_err() {
        std::process::exit(0);
    }
}

impl Listener for Server {
    fn record(&mut self, record: Record) {
        // The decoder has not asked about the place where a wave starts.
        if let Record::Occupancy(events) = &record {
            events.iter().for_each(|event| _ = self.instruction(event.pc.place()));
        }
        answer(&mut self.output, &Answer::Record(record));
    }

    fn instruction(&mut self, place: Place) -> Option<&Instruction> {
        if self.listing.find(place).is_none() {
            let function = self.comgr.function_at(self.code_objects.get(&place.0)?, place.1)?;
            answer(&mut self.output, &Answer::Function(function.clone()));
            self.listing.add(function);
        }
        self.listing.instruction(place)
    }
}

fn keep_only(set: CapabilitySet) -> io::Result<()> {
    Ok(thread::set_capabilities(
        None,
        CapabilitySets { effective: set, permitted: set, inheritable: CapabilitySet::empty() },
    )?)
}

/// Nobody may still read root's files, until the inputs are open. This process has one thread.
fn give_up_root(user: Option<(u32, u32)>) -> io::Result<()> {
    let (uid, gid) = user.unwrap_or((NOBODY, NOBODY));
    let uid = Uid::from_raw(uid);
    let gid = Gid::from_raw(gid);
    let may_read = thread::capabilities(None)?.permitted & CapabilitySet::DAC_READ_SEARCH;
    thread::set_keep_capabilities(true)?;
    thread::set_thread_groups(&[])?;
    thread::set_thread_res_gid(gid, gid, gid)?;
    thread::set_thread_res_uid(uid, uid, uid)?;
    keep_only(if user.is_none() { may_read } else { CapabilitySet::empty() })
}

fn work(request: &Request, output: File, find_source: FindSource) -> Result<()> {
    if geteuid().is_root() {
        give_up_root(request.user).context("cannot give up root")?;
    }
    let descriptors = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: descriptors, maximum: descriptors })?;
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    let comgr = Comgr::load(&request.comgr, find_source)
        .with_context(|| format!("cannot load {}", request.comgr.display()))?;
    let load = |path: &PathBuf| {
        Decoder::load(path).with_context(|| format!("cannot load {}", path.display()))
    };
    let decoder = request.decoder.as_ref().map(load).transpose()?;
    let objects =
        request.code_objects.iter().map(|(id, target, path)| Ok((*id, target, fs::read(path)?)));
    let objects = objects.collect::<io::Result<Vec<_>>>()?;
    let traces = request.traces.iter().map(File::open).collect::<io::Result<Vec<_>>>()?;
    keep_only(CapabilitySet::empty())?;
    thread::set_no_new_privs(true)?;

    let code_objects = objects
        .into_iter()
        .map(|(id, target, bytes)| Ok((id, comgr.open(id, target, bytes)?)))
        .collect::<Result<_>>()?;
    let mut server =
        Server { output: BufWriter::new(output), comgr, code_objects, listing: Listing::default() };
    request.addresses.iter().for_each(|place| _ = server.instruction(*place));
    for (index, mut file) in traces.into_iter().enumerate() {
        let mut trace = Vec::new();
        file.read_to_end(&mut trace)?;
        answer(&mut server.output, &Answer::Trace(index));
        decoder.iter().for_each(|decoder| decoder.decode(&mut trace, &mut server));
    }
    Ok(server.output.flush()?)
}

pub fn serve(find_source: FindSource) -> io::Result<()> {
    let request: Request = serde_json::from_reader(io::stdin().lock())?;
    // What the libraries print must not get among the answers.
    let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdout(io::stderr())?;
    if let Err(error) = work(&request, output.try_clone()?, find_source) {
        answer(&mut output, &Answer::Failure(format!("{error:#}")));
    }
    Ok(())
}
