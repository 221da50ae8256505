//! Whether ROCTx has paused a process. The hook and the collector must agree, so both use this.

/// The highest bit says that regions nest, and the rest count those that are open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Regions(pub u32);

const NEST: u32 = 1 << 31;

impl Regions {
    pub fn new(starts_paused: bool, nest: bool) -> Self {
        Self(u32::from(!starts_paused) | if nest { NEST } else { 0 })
    }

    pub fn is_paused(self) -> bool {
        self.0 & !NEST == 0
    }

    /// After a pause, or else after a resume.
    pub fn after(self, pauses: bool) -> Self {
        match (self.0 & NEST != 0, pauses) {
            (false, _) => Self::new(pauses, false),
            (true, true) if self.is_paused() => self,
            (true, true) => Self(self.0 - 1),
            (true, false) => Self(self.0.saturating_add(1)),
        }
    }
}
