//! The instructions of the functions that were traced or sampled.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Instruction {
    pub address: u64,
    pub bytes: u64,
    pub text: String,
    /// `file:line`, or empty.
    pub source: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Function {
    pub code_object: u32,
    pub address: u64,
    pub name: String,
    /// In order of address.
    pub instructions: Vec<Instruction>,
}

/// A code object, and an address in it.
pub type Place = (u32, u64);

#[derive(Default)]
pub struct Listing(BTreeMap<Place, Function>);

impl Listing {
    pub fn add(&mut self, function: Function) {
        self.0.insert((function.code_object, function.address), function);
    }

    /// The function, and which of its instructions is there.
    pub fn find(&self, (code_object, address): Place) -> Option<(&Function, usize)> {
        let (_, function) = self.0.range((code_object, 0)..=(code_object, address)).next_back()?;
        Some((
            function,
            function.instructions.binary_search_by_key(&address, |it| it.address).ok()?,
        ))
    }

    pub fn instruction(&self, place: Place) -> Option<&Instruction> {
        self.find(place).map(|(function, index)| &function.instructions[index])
    }
}
