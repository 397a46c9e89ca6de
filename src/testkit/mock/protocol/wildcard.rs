//! The wildcards of EC2's filters.

pub(crate) struct Pattern(Vec<Piece>);

#[derive(Clone, Copy)]
enum Piece {
    Literal(char),
    /// `?`, which in EC2 stands for one character or none.
    AtMostOne,
    /// `*`
    AnyRun,
}

impl Pattern {
    pub fn new(value: &str) -> Self {
        let mut chars = value.chars().peekable();
        let next = || {
            Some(match chars.next()? {
                '*' => Piece::AnyRun,
                '?' => Piece::AtMostOne,
                '\\' => Piece::Literal(chars.next_if(|&c| "*?\\".contains(c)).unwrap_or('\\')),
                c => Piece::Literal(c),
            })
        };
        Self(std::iter::from_fn(next).collect())
    }

    /// The one text that fits, if the pattern has no wildcard.
    pub fn literal(&self) -> Option<String> {
        let chars = self.0.iter().map(|piece| match piece {
            Piece::Literal(c) => Some(*c),
            _ => None,
        });
        chars.collect()
    }

    /// Takes time in proportion to the two lengths' product, whatever the pattern.
    pub fn fits(&self, text: &str) -> bool {
        let text: Vec<char> = text.chars().collect();
        // Whether the pieces so far can stand for the first i characters.
        let mut reach = vec![false; text.len() + 1];
        reach[0] = true;
        for piece in &self.0 {
            match *piece {
                Piece::AnyRun => (1..reach.len()).for_each(|i| reach[i] |= reach[i - 1]),
                Piece::AtMostOne => (1..reach.len()).rev().for_each(|i| reach[i] |= reach[i - 1]),
                Piece::Literal(c) => (0..reach.len())
                    .rev()
                    .for_each(|i| reach[i] = i > 0 && reach[i - 1] && text[i - 1] == c),
            }
        }
        reach[text.len()]
    }
}
