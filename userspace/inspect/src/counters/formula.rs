//! How each counter comes from the hardware's.

use std::collections::BTreeMap;

use rocprof_bpf_records::order::Shape;
use serde::{Deserialize, Serialize};

/// Each step follows its operands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Formula(pub Vec<Step>);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    Number(f64),
    /// Every instance of the order's counter with this index.
    Counter(usize),
    /// An index into [`Formula::CONSTANTS`].
    Constant(usize),
    Add,
    Subtract,
    Multiply,
    Divide,
    Sum,
    Least,
    Most,
    Mean,
}

type OfShape = fn(&Shape) -> f64;

fn product(one: u32, other: u32) -> f64 {
    f64::from(one) * f64::from(other)
}

/// A single value goes with every instance of the other operand.
fn combine(left: &[f64], right: &[f64], apply: fn(f64, f64) -> f64) -> Option<Vec<f64>> {
    let fits = left.len() == right.len() || left.len() == 1 || right.len() == 1;
    let pairs = left.iter().cycle().zip(right.iter().cycle()).take(left.len().max(right.len()));
    fits.then(|| pairs.map(|(left, right)| apply(*left, *right)).collect())
}

impl Formula {
    /// Under their names in the KFD topology.
    pub const CONSTANTS: [(&str, OfShape); 6] = [
        ("simd_count", |shape| product(shape.compute_units, shape.simds_per_unit)),
        ("simd_per_cu", |it| it.simds_per_unit.into()),
        ("array_count", |shape| product(shape.engines, shape.arrays_per_engine)),
        ("simd_arrays_per_engine", |it| it.arrays_per_engine.into()),
        ("wave_front_size", |it| it.wavefront_size.into()),
        ("num_xcc", |it| it.dies.into()),
    ];

    /// The sum over its instances, as rocprofv3 gives it. `None` if an operand is missing, or two
    /// differ in their instances.
    pub fn value(&self, counters: &BTreeMap<usize, Vec<f64>>, shape: &Shape) -> Option<f64> {
        let mut stack = Vec::<Vec<f64>>::new();
        for step in &self.0 {
            let result = match *step {
                Step::Number(number) => vec![number],
                Step::Counter(index) => counters.get(&index).filter(|it| !it.is_empty())?.clone(),
                Step::Constant(index) => vec![Self::CONSTANTS.get(index)?.1(shape)],
                Step::Sum => vec![stack.pop()?.iter().sum()],
                Step::Least => vec![stack.pop()?.into_iter().reduce(f64::min)?],
                Step::Most => vec![stack.pop()?.into_iter().reduce(f64::max)?],
                Step::Mean => stack
                    .pop()
                    .map(|values| vec![values.iter().sum::<f64>() / values.len() as f64])?,
                operator => {
                    let right = stack.pop()?;
                    let left = stack.pop()?;
                    combine(
                        &left,
                        &right,
                        match operator {
                            Step::Add => |left, right| left + right,
                            Step::Subtract => |left, right| left - right,
                            Step::Multiply => |left, right| left * right,
                            // As in rocprofv3: a ratio of things that never happened is zero.
                            _ => |left, right| if right == 0.0 { 0.0 } else { left / right },
                        },
                    )?
                }
            };
            stack.push(result);
        }
        Some(stack.pop()?.iter().sum())
    }
}
