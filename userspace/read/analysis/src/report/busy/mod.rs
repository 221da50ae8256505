//! What a busy GPU could do better.
//!
//! - `rated`: the operators whose cost is known. `rates`: how near to the GPU's limits they came.
//! - `savings`: the findings. `sites`: where in the model each of them is.

mod rated;
mod rates;
mod savings;
mod sites;

pub use rates::{Bound, Rate, Utilization};
pub(super) use savings::findings;
pub use sites::Site;
