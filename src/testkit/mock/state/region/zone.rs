//! What a zone is called. A region's zones are known to the mock by their letters.

/// Such as `us-east-1a`.
pub(crate) fn name(region: &str, letter: char) -> String {
    format!("{region}{letter}")
}

/// Such as `use1-az1`. AWS pairs ids with letters differently for each account; here a is 1.
pub(crate) fn id(region: &str, letter: char) -> String {
    let (area, rest) = region.split_once('-').unwrap_or((region, ""));
    let initials = |word: &str| match word {
        "northeast" | "northwest" | "southeast" | "southwest" => [&word[..1], &word[5..6]].concat(),
        _ => word.chars().take(1).collect(),
    };
    let rest: String = rest.split('-').map(initials).collect();
    format!("{area}{rest}-az{}", u32::from(letter).saturating_sub(u32::from('a')) + 1)
}
