//! Writes the man pages and shell completions, for packages.

use std::{io, path::Path};

use clap::Command;
use clap_complete::Shell;

pub fn write(command: fn() -> Command, share: &Path) -> io::Result<()> {
    let folder = |name| std::fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    clap_mangen::generate_to(command(), folder("man/man1")?)?;
    for (shell, place, name) in [
        (Shell::Bash, "bash-completion/completions", "rocprof-bpf"),
        (Shell::Zsh, "zsh/vendor-completions", "_rocprof-bpf"),
        (Shell::Fish, "fish/vendor_completions.d", "rocprof-bpf.fish"),
    ] {
        let mut file = std::fs::File::create(folder(place)?.join(name))?;
        clap_complete::generate(shell, &mut command(), "rocprof-bpf", &mut file);
    }
    Ok(())
}
