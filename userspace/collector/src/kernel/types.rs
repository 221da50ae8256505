//! The offsets of fields in the kernel's structures, from its BTF.
//!
//! The libraries for BTF build every type, which takes longer than all the rest of starting.

const STRUCT: u32 = 4;
const UNION: u32 = 5;
/// By kind: the words that follow a type's first three, and those for each of its members.
const EXTRA_WORDS: [(usize, usize); 20] = {
    let mut words = [(0, 0); 20];
    [words[1], words[3], words[14], words[17]] = [(1, 0), (3, 0), (1, 0), (1, 0)];
    [words[4], words[5], words[15], words[19]] = [(0, 3); 4];
    [words[6], words[13]] = [(0, 2); 2];
    words
};

type Word = [u8; 4];

pub struct Types<'a> {
    /// By id, from 1.
    types: Vec<&'a [Word]>,
    names: &'a [u8],
}

fn number(word: &Word) -> u32 {
    u32::from_le_bytes(*word)
}

fn kind(words: &[Word]) -> u32 {
    number(&words[1]) >> 24 & 0x7f
}

impl<'a> Types<'a> {
    pub fn parse(btf: &'a [u8]) -> Option<Self> {
        let header = btf.as_chunks().0.first_chunk::<6>()?.each_ref().map(|it| number(it) as usize);
        let [_, header_bytes, types_at, types_bytes, names_at, names_bytes] = header;
        let section = |at: usize, bytes| btf.get(header_bytes + at..)?.get(..bytes);
        let (mut rest, mut types) = (section(types_at, types_bytes)?.as_chunks().0, Vec::new());
        while let [_, info, ..] = rest {
            let Some((fixed, each)) = EXTRA_WORDS.get(kind(rest) as usize) else { break };
            types.push(rest.split_off(..3 + fixed + each * (number(info) & 0xff_ffff) as usize)?);
        }
        Some(Self { types, names: section(names_at, names_bytes)? })
    }

    fn is_named(&self, name_at: &Word, name: &str) -> bool {
        let rest = self
            .names
            .get(number(name_at) as usize..)
            .and_then(|it| it.strip_prefix(name.as_bytes()));
        rest.is_some_and(|rest| rest.first() == Some(&0))
    }

    /// Looks through anonymous structs and unions too, as C does.
    fn find(&self, outer: &[Word], field: &str) -> Option<u32> {
        let members = [STRUCT, UNION].contains(&kind(outer)).then(|| outer[3..].as_chunks().0)?;
        members.iter().find_map(|[name, id, place]| {
            let inside = match number(name) {
                0 => self.find(self.types.get((number(id) as usize).checked_sub(1)?)?, field)?,
                _ => self.is_named(name, field).then_some(0)?,
            };
            Some((number(place) & 0xff_ffff) / 8 + inside)
        })
    }

    pub fn offset(&self, structure: &str, field: &str) -> Option<u32> {
        let mut named =
            self.types.iter().filter(|it| kind(it) == STRUCT && self.is_named(&it[0], structure));
        named.find_map(|it| self.find(it, field))
    }
}
