//! Stories that compare a measured time with a planted one, on a machine that is shared.

use std::{thread::sleep, time::Duration};

/// A disturbance can last for seconds, so each try waits longer than the last.
const PAUSES: [Duration; 4] =
    [Duration::ZERO, Duration::from_secs(2), Duration::from_secs(8), Duration::from_secs(20)];

/// A hypervisor can take a core away for tens of milliseconds, which spoils such a comparison. It
/// seldom spoils five in a row, while a wrong computation fails each time.
///
/// `story` returns an error for what depends on time, and is then run again. It panics for all
/// else, which fails the test at once.
#[track_caller]
pub fn despite_noise(story: impl Fn() -> anyhow::Result<()>) {
    for pause in PAUSES {
        let Err(error) = story() else { return };
        println!("measuring again, in case the machine was disturbed: {error}");
        sleep(pause);
    }
    if let Err(error) = story() {
        panic!("{error}");
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_disturbed_story_is_run_again() {
        let runs = Cell::new(0);
        despite_noise(|| {
            runs.set(runs.get() + 1);
            anyhow::ensure!(runs.get() > 1);
            Ok(())
        });
        assert_eq!(runs.get(), 2);
    }

    #[test]
    #[should_panic(expected = "run 1")]
    fn a_failed_assertion_is_final() {
        let runs = Cell::new(0);
        despite_noise(|| {
            runs.set(runs.get() + 1);
            panic!("run {}", runs.get());
        });
    }
}
