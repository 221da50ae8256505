//! Where the matrix products of rocBLAS, hipBLAS and hipBLASLt have their sizes and types.

use rocprof_bpf_model::Call;

/// `rocblas_operation_none`, which is also `HIPBLAS_OP_N`.
const NOT_TRANSPOSED: u32 = 111;

/// Each type has the name that PyTorch gives it, the letter that BLAS gives it, and its numbers in
/// `hipDataType` and in `rocblas_datatype`. hipBLAS had the second of those before ROCm 7.
const ELEMENTS: [(&str, Option<char>, &[u32]); 9] = [
    ("c10::Half", Some('h'), &[2, 150]),
    ("float", Some('s'), &[0, 151]),
    ("double", Some('d'), &[1, 152]),
    ("c10::complex<float>", Some('c'), &[4, 154]),
    ("c10::complex<double>", Some('z'), &[5, 155]),
    ("signed char", None, &[3, 160]),
    ("c10::BFloat16", None, &[14, 168]),
    ("c10::Float8_e4m3fn", None, &[28, 1000]),
    ("c10::Float8_e5m2", None, &[29, 1001]),
];

pub fn element_name(data_type: u64) -> Option<&'static str> {
    ELEMENTS
        .iter()
        .find(|(_, _, numbers)| numbers.contains(&(data_type as u32)))
        .map(|(name, ..)| *name)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blas {
    Multiply(Words),
    /// Its words are the layouts of its first matrix and of its result.
    MultiplyLayouts,
    /// Its words are the new layout, its type, its rows and its columns.
    CreateLayout,
    /// Its words are the layout, an attribute and its value.
    ChangeLayout,
    DestroyLayout,
}

/// So many products of an M×K and a K×N matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Product {
    pub element: &'static str,
    pub batch: u64,
    pub m: u64,
    pub n: u64,
    pub k: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Element {
    InName(u8),
    InWord(u8),
}

/// The places of a product's arguments among a call's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Words {
    transposition: u8,
    m: u8,
    n: u8,
    /// A product with a vector has none.
    k: Option<u8>,
    batch: Option<u8>,
    element: Element,
    has_64_bit_sizes: bool,
}

impl Blas {
    /// `word_of` finds the parameter with one of some names.
    pub(crate) fn of(function: &str, word_of: impl Fn(&[&str]) -> Option<usize>) -> Option<Self> {
        let own_name =
            function.strip_prefix("rocblas_").or_else(|| function.strip_prefix("hipblas"))?;
        let word_of = |names: &[&str]| word_of(names).map(|word| word as u8);
        let letter = own_name.chars().next().map(|letter| letter.to_ascii_lowercase());
        let in_name = || {
            ELEMENTS
                .iter()
                .position(|(_, own, _)| *own == letter)
                .map(|row| Element::InName(row as u8))
        };
        Some(match own_name {
            "LtMatmul" => Self::MultiplyLayouts,
            "LtMatrixLayoutCreate" => Self::CreateLayout,
            "LtMatrixLayoutSetAttribute" => Self::ChangeLayout,
            "LtMatrixLayoutDestroy" => Self::DestroyLayout,
            _ => Self::Multiply(Words {
                transposition: word_of(&["transA", "trans"])?,
                m: word_of(&["m"])?,
                n: word_of(&["n"])?,
                k: word_of(&["k"]),
                batch: word_of(&["batch_count", "batchCount"]),
                element: word_of(&["a_type", "aType"]).map(Element::InWord).or_else(in_name)?,
                has_64_bit_sizes: own_name.ends_with("_64"),
            }),
        })
    }

    pub fn multiplies(self) -> bool {
        matches!(self, Self::Multiply(_) | Self::MultiplyLayouts)
    }
}

impl Words {
    /// `None` for a type that is not known.
    pub fn product(self, call: &Call) -> Option<Product> {
        // The upper half of a word that holds a 32-bit argument may be anything.
        let size = |word: u8| {
            call.word(word.into())
                .map(|size| if self.has_64_bit_sizes { size } else { (size as u32).into() })
        };
        let element = match self.element {
            Element::InName(row) => ELEMENTS[usize::from(row)].0,
            Element::InWord(word) => element_name(call.word(word.into())?)?,
        };
        let batch = self.batch.map_or(Some(1), size)?;
        let [m, n] = [size(self.m)?, size(self.n)?];
        Some(match self.k {
            Some(k) => Product { element, batch, m, n, k: size(k)? },
            None if call.word(self.transposition.into())? as u32 == NOT_TRANSPOSED => {
                Product { element, batch, m, n: 1, k: n }
            }
            None => Product { element, batch, m: n, n: 1, k: m },
        })
    }
}
