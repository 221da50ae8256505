//! Stores the numbers that grow steadily as differences within a chunk, which are short.

use crate::{Event, Timing};

#[derive(Default)]
pub struct Deltas {
    time: u64,
    correlation: u64,
    flow: u64,
    dispatch: u64,
}

/// The difference is zigzag-encoded: its sign goes in the lowest bit, so a small negative one is short.
fn subtract(previous: &mut u64, value: &mut u64) {
    let difference = value.wrapping_sub(*previous) as i64;
    *previous = *value;
    let sign_in_every_bit = difference >> 63;
    *value = ((difference << 1) ^ sign_in_every_bit) as u64;
}

fn add(previous: &mut u64, value: &mut u64) {
    let sign_in_every_bit = (*value & 1).wrapping_neg();
    let difference = (*value >> 1) ^ sign_in_every_bit;
    *previous = previous.wrapping_add(difference);
    *value = *previous;
}

impl Deltas {
    pub fn encode(&mut self, event: &mut Event) {
        self.visit(event, subtract);
    }

    pub fn decode(&mut self, event: &mut Event) {
        self.visit(event, add);
    }

    #[inline]
    fn visit(&mut self, event: &mut Event, apply: impl Fn(&mut u64, &mut u64)) {
        // A reader that skips this newer kind could not follow the differences.
        if let Event::Command(_) = event {
            return;
        }
        if let Some(origin) = event.origin_mut() {
            apply(&mut self.time, &mut origin.submitted.0);
            for call in [&mut origin.cause, &mut origin.root_cause].into_iter().flatten() {
                apply(&mut self.correlation, &mut call.correlation.0);
            }
            if let Some(flow) = &mut origin.flow {
                apply(&mut self.flow, &mut flow.0);
            }
        }
        let span = match event {
            Event::Call(call) => {
                apply(&mut self.correlation, &mut call.correlation.0);
                call.flows.iter_mut().for_each(|flow| apply(&mut self.flow, &mut flow.0));
                &mut call.span
            }
            Event::Marker(marker) => {
                apply(&mut self.correlation, &mut marker.correlation.0);
                &mut marker.span
            }
            Event::Dispatch(dispatch) => {
                apply(&mut self.dispatch, &mut dispatch.number);
                let Timing::Ran(span) = &mut dispatch.timing else { return };
                span
            }
            Event::Copy(crate::MemoryCopy { timing: Timing::Ran(span), .. }) => span,
            _ => return,
        };
        apply(&mut self.time, &mut span.start.0);
    }
}
