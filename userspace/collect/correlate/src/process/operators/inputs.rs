//! An operator's inputs, in the words of PyTorch's profiler.

use rocprof_bpf_model::{Input, Tensor};
use rocprof_bpf_records::operators::{InputHead, input};

/// By `c10::ScalarType`. Those that are left out have no arithmetic.
const ELEMENTS: [(u16, &str); 26] = [
    (0, "unsigned char"),
    (1, "signed char"),
    (2, "short int"),
    (3, "int"),
    (4, "long int"),
    (5, "c10::Half"),
    (6, "float"),
    (7, "double"),
    (8, "c10::complex<c10::Half>"),
    (9, "c10::complex<float>"),
    (10, "c10::complex<double>"),
    (11, "bool"),
    (12, "c10::qint8"),
    (13, "c10::quint8"),
    (14, "c10::qint32"),
    (15, "c10::BFloat16"),
    (23, "c10::Float8_e5m2"),
    (24, "c10::Float8_e4m3fn"),
    (25, "c10::Float8_e5m2fnuz"),
    (26, "c10::Float8_e4m3fnuz"),
    (27, "short unsigned int"),
    (28, "unsigned int"),
    (29, "long unsigned int"),
    (44, "c10::Float8_e8m0fnu"),
    (45, "c10::Float4_e2m1fn_x2"),
    (47, "c10::Float8_e5m3fnu"),
];

fn element_name(number: u16) -> String {
    let row = ELEMENTS.iter().find(|(known, _)| *known == number);
    row.map_or_else(|| format!("ScalarType {number}"), |(_, name)| (*name).into())
}

struct Words<'a>(&'a [[u8; 8]]);

impl Words<'_> {
    fn take(&mut self, count: u32) -> Option<impl Iterator<Item = u64>> {
        Some(self.0.split_off(..count as usize)?.iter().map(|word| u64::from_le_bytes(*word)))
    }

    fn head(&mut self) -> Option<InputHead> {
        self.take(1)?.next().map(bytemuck::cast)
    }

    fn values(&mut self, head: InputHead) -> Option<String> {
        let text = |value: u64| match (head.kind, value) {
            (input::BOOL | input::BOOLS, 0) => "False".into(),
            (input::BOOL | input::BOOLS, _) => "True".into(),
            _ => (value as i64).to_string(),
        };
        Some(Vec::from_iter(self.take(head.count)?.map(text)).join(", "))
    }

    fn tensor(&mut self, head: InputHead) -> Option<Tensor> {
        let sizes = self.take(head.count)?.collect();
        let stride_count = if head.kind == input::TENSOR { head.count } else { 0 };
        let strides = self.take(stride_count)?.map(|stride| stride as i64).collect();
        Some(Tensor { element: element_name(head.element), sizes, strides })
    }

    fn input(&mut self, head: InputHead) -> Option<Input> {
        let value = |kind: &str, text: String| Input::Value { kind: kind.into(), text };
        Some(match head.kind {
            input::TENSOR | input::TENSOR_WITHOUT_STRIDES => Input::Tensor(self.tensor(head)?),
            input::TENSOR_WITHOUT_SIZES => value(&element_name(head.element), String::new()),
            input::TENSORS => {
                let sizes = (0..head.count)
                    .map(|_| self.head().and_then(|head| Some(self.tensor(head)?.sizes)));
                Input::Tensors(sizes.collect::<Option<_>>()?)
            }
            input::INTEGER | input::BOOL => value("Scalar", self.values(head)?),
            input::INTEGERS | input::BOOLS => {
                value("ScalarList", format!("[{}]", self.values(head)?))
            }
            input::NUMBERS => value("ScalarList", String::new()),
            input::OTHER => value("", String::new()),
            _ => return None,
        })
    }
}

/// `None` if they make no sense.
pub fn parse(bytes: &[u8]) -> Option<Vec<Input>> {
    let mut words = Words(bytes.as_chunks().0);
    let mut inputs = Vec::new();
    while let Some(head) = words.head() {
        inputs.push(words.input(head)?);
    }
    Some(inputs)
}
