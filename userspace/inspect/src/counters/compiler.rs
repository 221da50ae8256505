//! Works a counter's definition out, down to the counters that one GPU target has in hardware.

use std::{iter::Peekable, sync::LazyLock};

use regex::Regex;
use rocprof_bpf_records::order::Counter;

use super::{
    definitions::{Definition, Definitions},
    formula::{Formula, Step},
};

const MAX_DEPTH: usize = 64;
const MAX_STEPS: usize = 4096;

static TOKEN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[0-9.]+(?:[eE][-+]?[0-9]+)?|\w+|\S").expect("a valid pattern"));

type Tokens<'a> = Peekable<std::vec::IntoIter<&'a str>>;

#[derive(Debug, PartialEq)]
pub enum Problem {
    /// The target has no definition of something that is needed.
    Undefined,
    Malformed(String),
}

pub struct Compiler<'a> {
    definitions: &'a Definitions,
    target: &'a str,
    /// What the formulas so far need.
    pub hardware: Vec<Counter>,
    steps: Vec<Step>,
    depth: usize,
}

fn expect(tokens: &mut Tokens<'_>, wanted: &str) -> Result<(), Problem> {
    let found = tokens.next().unwrap_or_default();
    if found == wanted {
        Ok(())
    } else {
        Err(Problem::Malformed(format!("'{found}' is not expected there")))
    }
}

/// The second argument of a function, and its closing bracket.
fn choice<T: Copy>(tokens: &mut Tokens<'_>, choices: &[(&str, T)]) -> Result<T, Problem> {
    expect(tokens, ",")?;
    let word = tokens.next().unwrap_or_default();
    let Some((_, chosen)) = choices.iter().find(|(known, _)| known.eq_ignore_ascii_case(word))
    else {
        let words: Vec<_> = choices.iter().map(|(known, _)| *known).collect();
        return Err(Problem::Malformed(format!("choose from {}", words.join(", "))));
    };
    expect(tokens, ")")?;
    Ok(*chosen)
}

impl<'a> Compiler<'a> {
    pub fn new(definitions: &'a Definitions, target: &'a str) -> Self {
        Self { definitions, target, hardware: Vec::new(), steps: Vec::new(), depth: 0 }
    }

    pub fn formula(&mut self, name: &str) -> Result<Formula, Problem> {
        self.steps = Vec::new();
        self.depth = 0;
        self.counter(name, 0).map(|()| Formula(std::mem::take(&mut self.steps)))
    }

    fn counter(&mut self, name: &str, accumulation: u32) -> Result<(), Problem> {
        if let Some(index) = Formula::CONSTANTS.iter().position(|(known, _)| *known == name) {
            self.steps.push(Step::Constant(index));
            return Ok(());
        }
        match self
            .definitions
            .get(name)
            .and_then(|it| it.by_target.get(self.target))
            .ok_or(Problem::Undefined)?
        {
            Definition::Basic { block, event } => {
                let counter = Counter {
                    name: name.into(),
                    block: block.clone(),
                    event: *event,
                    accumulation,
                };
                let known = self.hardware.iter().position(|counter| {
                    (&counter.block, counter.event, counter.accumulation)
                        == (block, *event, accumulation)
                });
                self.steps.push(Step::Counter(known.unwrap_or(self.hardware.len())));
                self.hardware.extend(known.is_none().then_some(counter));
                Ok(())
            }
            Definition::Derived(_) if accumulation != 0 => {
                Err(Problem::Malformed(format!("{name} is derived, and cannot be accumulated")))
            }
            Definition::Derived(text) => {
                let tokens = &mut TOKEN
                    .find_iter(text)
                    .map(|it| it.as_str())
                    .collect::<Vec<_>>()
                    .into_iter()
                    .peekable();
                self.sum(tokens).and_then(|()| expect(tokens, ""))
            }
        }
    }

    fn sum(&mut self, tokens: &mut Tokens<'_>) -> Result<(), Problem> {
        self.product(tokens)?;
        while let Some(sign) = tokens.next_if(|token| ["+", "-"].contains(token)) {
            self.product(tokens)?;
            self.steps.push(if sign == "+" { Step::Add } else { Step::Subtract });
        }
        Ok(())
    }

    fn product(&mut self, tokens: &mut Tokens<'_>) -> Result<(), Problem> {
        self.operand(tokens)?;
        while let Some(sign) = tokens.next_if(|token| ["*", "/"].contains(token)) {
            self.operand(tokens)?;
            self.steps.push(if sign == "*" { Step::Multiply } else { Step::Divide });
        }
        Ok(())
    }

    fn operand(&mut self, tokens: &mut Tokens<'_>) -> Result<(), Problem> {
        self.depth += 1;
        if self.depth > MAX_DEPTH || self.steps.len() > MAX_STEPS {
            return Err(Problem::Malformed(format!(
                "it refers to itself, nests over {MAX_DEPTH} deep, or has over {MAX_STEPS} terms"
            )));
        }
        let token = tokens.next().unwrap_or_default();
        match (token, token != "(" && tokens.next_if_eq(&"(").is_some()) {
            ("(", _) => self.sum(tokens).and_then(|()| expect(tokens, ")"))?,
            ("reduce", true) => {
                self.sum(tokens)?;
                self.steps.push(choice(
                    tokens,
                    &[
                        ("sum", Step::Sum),
                        ("min", Step::Least),
                        ("max", Step::Most),
                        ("avr", Step::Mean),
                    ],
                )?);
            }
            ("accumulate", true) => {
                let name = tokens.next().unwrap_or_default();
                self.counter(
                    name,
                    choice(tokens, &[("NONE", 0), ("LOW_RES", 1), ("HIGH_RES", 2)])?,
                )?;
            }
            (_, false) if token.starts_with(|c: char| c.is_alphabetic() || c == '_') => {
                self.counter(token, 0)?
            }
            (_, false)
                if let Ok(number) = token.parse::<f64>()
                    && number.is_finite() =>
            {
                self.steps.push(Step::Number(number))
            }
            _ => {
                return Err(Problem::Malformed(format!(
                    "'{token}' is not a counter, a number, reduce() or accumulate()"
                )));
            }
        }
        self.depth -= 1;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rocprof_bpf_records::order::Shape;

    use super::{super::definitions, *};

    fn value(expression: &str) -> Result<Option<f64>, Problem> {
        let counter =
            |name, definition| format!("{name}:\n  architectures:\n    gfx906: {{{definition}}}\n");
        let text = [
            counter("A", "block: SQ, event: 1"),
            counter("B", "block: TCC, event: 1"),
            counter("X", &format!("expression: '{expression}'")),
        ];
        let mut all = Definitions::new();
        definitions::add_definitions(&text.concat(), &mut all).unwrap();
        let mut compiler = Compiler::new(&all, "gfx906");
        let formula = compiler.formula("X")?;
        let instances = compiler.hardware.iter().map(|counter| {
            if counter.name == "A" { vec![1.0, 2.0, 6.0] } else { vec![10.0, 30.0] }
        });
        Ok(formula.value(
            &instances.enumerate().collect(),
            &Shape { compute_units: 60, simds_per_unit: 4, ..Shape::default() },
        ))
    }

    #[test]
    fn works_expressions_out_as_rocprofv3_does() {
        for (expression, expected) in [
            ("A", Some(9.0)),
            ("A+1", Some(12.0)),
            ("100*reduce(A,max)/reduce(B,avr)-2-1e1", Some(18.0)),
            ("(reduce(A*A,sum)+reduce(B,min))/(simd_count/simd_per_cu-9)", Some(1.0)),
            ("reduce(accumulate(A, HIGH_RES),sum)/0", Some(0.0)),
            ("A+B", None),
        ] {
            assert_eq!(value(expression), Ok(expected), "{expression}");
        }
        assert_eq!(value("A+C"), Err(Problem::Undefined));
        for expression in
            ["X+X", "A+", "(A", "A B", "select(A,[DIMENSION_XCC=[0]])", "reduce(A,median)"]
        {
            assert!(matches!(value(expression), Err(Problem::Malformed(_))), "{expression}");
        }
    }
}
