//! Stories that compare a measured time with a planted one, on a machine that is shared.

use std::panic::{RefUnwindSafe, catch_unwind};

const TRIES: usize = 3;

/// A hypervisor can take a core away for tens of milliseconds, which spoils such a comparison. It
/// seldom spoils three in a row, while a wrong computation fails each time.
pub fn despite_noise(story: impl Fn() + RefUnwindSafe) {
    for _ in 1..TRIES {
        if catch_unwind(&story).is_ok() {
            return;
        }
        println!("measuring again, in case the machine was disturbed");
    }
    story();
}
