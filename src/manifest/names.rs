//! Compares keys, suggests the one that was meant, and decides which are safe to quote.

/// `instanceType`, `instance_type` and `InstanceType` are one key.
pub fn same(one: &str, other: &str) -> bool {
    one.len().abs_diff(other.len()) <= 8 && letters(one).eq(letters(other))
}

/// Whether the two differ by one letter. A greater difference could be another provider's kind, such as `GCPMachine`.
pub fn is_typo_of(name: &str, meant: &str) -> bool {
    name.len().abs_diff(meant.len()) <= 1 && strsim::osa_distance(name, meant) == 1
}

fn letters(key: &str) -> impl Iterator<Item = char> {
    key.chars().filter(|c| !matches!(c, '_' | '-')).map(|c| c.to_ascii_lowercase())
}

/// The key, if it reads as a name. A misplaced colon or indent can turn a secret, or a line of
/// user data, into a key.
pub fn shown(key: &str) -> &str {
    let is_word = |word: &str| {
        let not_lowercase = word.chars().filter(|c| !c.is_ascii_lowercase()).count();
        word.len() <= 40
            && word.chars().all(|c| c.is_ascii_alphanumeric())
            && (word.len() <= 12 || not_lowercase * 3 <= word.len())
    };
    let is_name = key.len() <= 128 && key.split(['_', '-', '.', '/']).all(is_word);
    if is_name { key } else { "(not shown)" }
}

pub fn repeated(key: &str, first_line: usize) -> String {
    format!("the key {} repeats the one on line {first_line}", shown(key))
}

/// The known name that `key` is most likely a typo of.
pub fn nearest<'a>(key: &str, known: &[&'a str]) -> Option<&'a str> {
    let key: String = letters(key).take(64).collect();
    let likeness = |name: &str| {
        let name: String = letters(name).collect();
        let shares_a_word = key.len() > 3 && (name.contains(&key) || key.contains(&name));
        strsim::normalized_damerau_levenshtein(&key, &name) + if shares_a_word { 0.4 } else { 0.0 }
    };
    let scored = known.iter().map(|name| (likeness(name), *name));
    let (score, name) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (score >= 0.6).then_some(name)
}
