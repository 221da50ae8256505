//! Matrix products.

use super::{
    Cost,
    inputs::{Inputs, product},
};
use crate::WorkKind;

#[derive(Clone, Copy)]
enum Form {
    /// M×K and K×N, with or without a batch before them.
    Plain,
    /// The same after a bias.
    Biased,
    /// M×K, and weights of N×K.
    Weights,
}

const FORMS: [(&str, Form); 11] = [
    ("aten::mm", Form::Plain),
    ("aten::bmm", Form::Plain),
    ("aten::_scaled_mm", Form::Plain),
    ("aten::_int_mm", Form::Plain),
    ("aten::addmm", Form::Biased),
    ("aten::_addmm_activation", Form::Biased),
    ("aten::baddbmm", Form::Biased),
    ("aiter::gemm_a8w8_ck", Form::Weights),
    ("aiter::gemm_a8w8_blockscale_ck", Form::Weights),
    ("_rocm_C::wvSplitK", Form::Weights),
    ("_rocm_C::LLMM1", Form::Weights),
];

/// A batch, rows and columns.
fn matrices(inputs: Inputs<'_>, place: usize) -> Option<[f64; 3]> {
    inputs.sizes(place).or_else(|| inputs.sizes(place).map(|[rows, columns]| [1.0, rows, columns]))
}

pub fn cost(name: &str, inputs: Inputs<'_>) -> Option<Cost> {
    // A call of a BLAS library is given the two matrices that it multiplies.
    let is_of_blas = name.starts_with("rocblas_") || name.starts_with("hipblas");
    let form = FORMS.iter().find(|(known, _)| *known == name).map(|(_, form)| *form);
    let form = form.or(is_of_blas.then_some(Form::Plain))?;
    let first = usize::from(matches!(form, Form::Biased));
    let [batch, m, k] = matrices(inputs, first)?;
    let [_, rows, columns] = matrices(inputs, first + 1)?;
    let (inner, n) = if let Form::Weights = form { (columns, rows) } else { (rows, columns) };
    if inner != k {
        return None;
    }
    let mut flops = 2.0 * batch * m * n * k;
    let mut elements = batch * (m * k + k * n + m * n);
    if let Form::Biased = form {
        flops += batch * m * n;
        elements += product(&inputs.tensor(0)?.sizes);
    }
    let element = inputs.element(first)?;
    if element.name.starts_with("complex") {
        flops *= 4.0;
    }
    let batches = if batch > 1.0 { format!("B={batch} ") } else { String::new() };
    let shape = format!("{batches}M={m} N={n} K={k}");
    Some(Cost::of_matrices(WorkKind::Gemm, flops, elements, element, shape))
}
