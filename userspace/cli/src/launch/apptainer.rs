//! Carries a launch into an Apptainer or Singularity container that its command starts.
//!
//! Apptainer is written in Go, so the hook cannot put variables back as it starts the container's
//! program. It may also hide the folder with the libraries. So the launch has that folder bound, and a
//! script of its own run after the image's, which adds to whatever lists those have set.

use std::{
    ffi::{OsStr, OsString},
    path::Path,
};

use anyhow::{Context, Result};
use rocprof_bpf_records::heritage::{Heirloom, Joining};

use crate::{embedded, invoker::Environment};

/// The scripts in that folder run in the order of their names.
const SCRIPT_IN_CONTAINER: &str = "/.singularity.d/env/99-zz-rocprof-bpf.sh";

#[derive(Debug, PartialEq)]
pub struct Container {
    /// How the names of its variables begin.
    prefix: &'static str,
    cleans_environment: bool,
}

impl Container {
    /// `None` also for a writable one, which would refuse to start for want of a place to bind to.
    pub fn started_by(words: &[OsString]) -> Option<Self> {
        let mut words = words.iter().filter_map(|word| word.to_str());
        let prefix = words.find_map(|word| match word.rsplit('/').next()? {
            "apptainer" => Some("APPTAINER"),
            "singularity" => Some("SINGULARITY"),
            _ => None,
        })?;
        words
            .find(|word| !word.starts_with('-'))
            .filter(|verb| ["exec", "run", "shell"].contains(verb))?;
        let options = Vec::from_iter(
            words.take_while(|word| !word.ends_with(".sif") && !word.contains("://")),
        );
        let has = |long: &[&str], short: &[char]| {
            options.iter().any(|option| match option.strip_prefix("--") {
                Some(name) => long.contains(&name),
                None => option.starts_with('-') && !option.contains('/') && option.contains(short),
            })
        };
        let cleans_environment = has(&["cleanenv", "containall", "compat"], &['e', 'C']);
        (!has(&["writable"], &['w'])).then_some(Self { prefix, cleans_environment })
    }

    /// A variable that the script sets is no longer taken from the host, so it stands in for that.
    fn line_for(&self, heirloom: &Heirloom<'_>, on_host: &Environment) -> Result<String> {
        let name = str::from_utf8(heirloom.name)?;
        let own = str::from_utf8(heirloom.value)?;
        let of_host = on_host.get(OsStr::new(name)).and_then(|value| value.to_str());
        let alone = of_host.filter(|_| !self.cleans_environment).unwrap_or(own);
        let [own, alone] = [shlex::try_quote(own)?, shlex::try_quote(alone)?];
        let joined = match heirloom.joining == Joining::First {
            true => format!("{own}\" ${name}\""),
            false => format!("\"${name}\":{own}"),
        };
        Ok(format!(
            "if [ -n \"${{{name}:-}}\" ]; then export {name}={joined}; else export {name}={alone}; fi\n"
        ))
    }

    /// `folder` has the libraries. `environment` is the application's, with all that a launch adds.
    pub fn prepare(
        &self,
        heirlooms: &[Heirloom<'_>],
        folder: &Path,
        environment: &mut Environment,
    ) -> Result<()> {
        let mut script = String::new();
        for heirloom in heirlooms {
            if heirloom.joining == Joining::IfUnset {
                let name = format!("{}ENV_{}", self.prefix, str::from_utf8(heirloom.name)?);
                environment.insert(name.into(), str::from_utf8(heirloom.value)?.into());
            } else {
                script += &self.line_for(heirloom, environment)?;
            }
        }
        let path = folder.join(format!("container-{:08x}.sh", crc32fast::hash(script.as_bytes())));
        embedded::put(&path, script.as_bytes())
            .with_context(|| format!("cannot write {}", path.display()))?;

        // Apptainer reads Singularity's variable only if its own is not set.
        let names =
            [self.prefix, "SINGULARITY"].map(|prefix| OsString::from(format!("{prefix}_BIND")));
        let name = names.iter().find(|name| environment.contains_key(*name)).unwrap_or(&names[0]);
        let binds = environment.entry(name.clone()).or_default();
        if !binds.is_empty() {
            binds.push(",");
        }
        binds.push(format!(
            "{0}:{0}:ro,{1}:{SCRIPT_IN_CONTAINER}:ro",
            folder.display(),
            path.display()
        ));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_command_that_runs_a_container_is_taken_for_one() {
        let cleans = |line: &str| {
            let words = Vec::from_iter(line.split(' ').map(OsString::from));
            Container::started_by(&words).map(|container| container.cleans_environment)
        };
        assert_eq!(
            cleans("mpirun -n 2 /usr/bin/apptainer -q exec -B /e a.sif app -e"),
            Some(false)
        );
        assert_eq!(cleans("singularity run --rocm -Ce docker://rocm"), Some(true));
        for line in
            ["apptainer build a.sif a.def", "apptainer exec --writable box app", "python run"]
        {
            assert_eq!(cleans(line), None, "{line}");
        }
    }
}
