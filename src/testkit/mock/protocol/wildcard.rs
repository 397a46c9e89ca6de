//! The wildcards of EC2's filters.

pub(crate) struct Pattern {
    pieces: Vec<Piece>,
    /// The last stretch with no wildcard. Searching for it rules out most texts cheaply.
    required: String,
}

#[derive(Clone, Copy)]
enum Piece {
    Literal(char),
    /// `?`, which in EC2 stands for one character or none.
    AtMostOne,
    /// `*`
    AnyRun,
}

impl Piece {
    fn literal(&self) -> Option<char> {
        match self {
            Self::Literal(c) => Some(*c),
            _ => None,
        }
    }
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
        let pieces: Vec<_> = std::iter::from_fn(next).collect();
        let mut stretches = pieces.rsplit(|piece| piece.literal().is_none());
        let last = stretches.find(|stretch| !stretch.is_empty()).unwrap_or_default();
        Self { required: last.iter().filter_map(Piece::literal).collect(), pieces }
    }

    /// The one text that fits, if the pattern has no wildcard.
    pub fn literal(&self) -> Option<String> {
        self.pieces.iter().map(Piece::literal).collect()
    }

    /// What every text that fits begins with.
    pub fn prefix(&self) -> String {
        self.pieces.iter().map_while(Piece::literal).collect()
    }

    /// Takes time in proportion to the two lengths' product, whatever the pattern.
    pub fn fits(&self, text: &str) -> bool {
        if !text.contains(&self.required) {
            return false;
        }
        let text: Vec<char> = text.chars().collect();
        // Whether the pieces so far can stand for the first i characters.
        let mut reach = vec![false; text.len() + 1];
        reach[0] = true;
        for piece in &self.pieces {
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
