//! Saves code objects and raw thread traces.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufReader, Seek},
    os::unix::fs::FileExt,
    path::PathBuf,
};

use rocprof_bpf_model::{Blob, Event, Finding, Found, ProcessId, recording::Reader};

use crate::{ExportError, FileSet, Files, Survey};

type Paths = BTreeMap<ProcessId, BTreeMap<Blob, PathBuf>>;

fn path(process: ProcessId, blob: Blob, set: &FileSet, survey: &Survey) -> PathBuf {
    let index = &survey.findings[&process];
    set.path(&match blob {
        Blob::CodeObject(id) => {
            let owner =
                survey.definitions.processes.get(&process).filter(|_| set.processes.len() > 1);
            let pid = owner.map_or(String::new(), |it| format!("{}_", it.pid.host));
            format!("{pid}{}_code_object_id_{id}.out", index.target_of(id, survey))
        }
        Blob::ThreadTrace { dispatch, engine } => {
            format!(
                "{}_shader_engine_{engine}_{dispatch}.att",
                index.agent_number(process, dispatch, survey)
            )
        }
    })
}

/// Each is saved up to its first missing piece.
pub fn save(
    mut recording: &File,
    survey: &Survey,
    sets: &[FileSet],
    files: &Files,
) -> Result<Paths, ExportError> {
    let mut paths = Paths::new();
    if survey.findings.values().all(|it| it.blobs.is_empty()) {
        return Ok(paths);
    }
    recording.rewind()?;
    let mut open = BTreeMap::<(ProcessId, Blob), File>::new();
    for event in Reader::new(BufReader::new(recording))? {
        let Event::Finding(Finding { process, content: Found::Bytes { of, offset, bytes, .. } }) =
            event?
        else {
            continue;
        };
        let (whole, _) = survey.findings[&process].blobs[&of];
        let Some(set) = sets.iter().find(|it| it.processes.contains(&process) && offset < whole)
        else {
            continue;
        };
        if offset == 0 {
            let path = path(process, of, set, survey);
            open.insert((process, of), files.create(&path)?);
            paths.entry(process).or_default().insert(of, path);
        }
        open.get(&(process, of)).map(|file| file.write_all_at(&bytes, offset)).transpose()?;
        if offset + bytes.len() as u64 >= whole {
            open.remove(&(process, of));
        }
    }
    Ok(paths)
}
