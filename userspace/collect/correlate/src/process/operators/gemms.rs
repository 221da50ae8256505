//! A BLAS library's matrix products, as operators for the kernels that no framework's operator has.

use std::rc::Rc;

use rocprof_bpf_model::{Call, Input, Tensor};
use rocprof_bpf_symbols::blas::{Blas, Product, element_name};
use rustc_hash::FxHashMap;

use super::{
    Called, Operators,
    called::hash_of,
    descriptions::{Description, Inputs},
};
use crate::{function::TracedFunction, output::Output};

const MAX_LAYOUTS: usize = 1 << 16;
const MAX_PRODUCTS: usize = 1 << 16;
/// `HIPBLASLT_MATRIX_LAYOUT_BATCH_COUNT`, and the first of the attributes that change a type or a size.
const BATCH_COUNT: u32 = 0;
const RESHAPING: [u32; 3] = [2, 4, 5];

/// One of hipBLASLt's descriptions of a matrix.
#[derive(Clone, Copy)]
struct Layout {
    element: Option<&'static str>,
    rows: u64,
    columns: u64,
    batch: u64,
}

#[derive(Default)]
pub struct Gemms {
    /// By handle.
    layouts: FxHashMap<u64, Layout>,
    /// A call that changes a layout may be missed, so none is believed.
    distrusts_layouts: bool,
    descriptions: FxHashMap<(u32, Product), Rc<Description>>,
}

fn describe(function: &TracedFunction, product: Product) -> Description {
    let Product { element, batch, m, n, k } = product;
    let matrices = |rows, columns| {
        let sizes = if batch == 1 { vec![rows, columns] } else { vec![batch, rows, columns] };
        Input::Tensor(Tensor { element: element.into(), sizes, strides: Vec::new() })
    };
    Description {
        name: function.shared_name.clone(),
        inputs: Inputs::Known(vec![matrices(m, k), matrices(k, n)]),
        signature: hash_of((&function.shared_name, product)),
        ..Description::default()
    }
}

impl Gemms {
    /// If it `lasts`, calls may be missed at any later time too.
    pub fn note_missed_calls(&mut self, lasts: bool) {
        self.layouts.clear();
        self.distrusts_layouts |= lasts;
    }

    /// The call has succeeded. Its words are in the order that [`Blas`] gives.
    pub fn note_layout(&mut self, call: &Call, action: Blas) -> Option<()> {
        let handle = call.word(0)?;
        let earlier = self.layouts.remove(&handle);
        let layout = match action {
            Blas::CreateLayout => Layout {
                element: element_name(call.word(1)?),
                rows: call.word(2)?,
                columns: call.word(3)?,
                batch: 1,
            },
            Blas::ChangeLayout => match call.word(1)? as u32 {
                BATCH_COUNT => Layout { batch: (call.word(2)? as u32).into(), ..earlier? },
                attribute if RESHAPING.contains(&attribute) => return None,
                _ => earlier?,
            },
            Blas::DestroyLayout | Blas::Multiply(_) | Blas::MultiplyLayouts => return None,
        };
        if !self.distrusts_layouts && self.layouts.len() < MAX_LAYOUTS {
            self.layouts.insert(handle, layout);
        }
        Some(())
    }

    /// Whether or not the first matrix is transposed, one of its sizes is the result's and the other is K.
    fn product_of_layouts(&self, call: &Call) -> Option<Product> {
        let first = self.layouts.get(&call.word(0)?)?;
        let result = self.layouts.get(&call.word(1)?)?;
        let k = if first.rows == result.rows { first.columns } else { first.rows };
        Some(Product {
            element: first.element?,
            batch: result.batch,
            m: result.rows,
            n: result.columns,
            k,
        })
    }

    /// The call has succeeded. `None` if its sizes or its type are not known.
    pub fn operator_of(
        &mut self,
        call: &Call,
        function: &TracedFunction,
        operators: &mut Operators,
        output: &mut Output,
    ) -> Option<Rc<Called>> {
        let product = match function.blas()? {
            Blas::Multiply(words) => words.product(call)?,
            Blas::MultiplyLayouts => self.product_of_layouts(call)?,
            Blas::CreateLayout | Blas::ChangeLayout | Blas::DestroyLayout => return None,
        };
        if self.descriptions.len() >= MAX_PRODUCTS {
            self.descriptions.clear();
        }
        let description = self
            .descriptions
            .entry((call.function.0, product))
            .or_insert_with(|| Rc::new(describe(function, product)));
        let operator = operators.definitions.alone(description, output)?;
        Some(Rc::new(Called::new(operator, operators.correlations.next(), None)))
    }
}
