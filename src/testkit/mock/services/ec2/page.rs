//! Paging. A token holds the position of the next item, so every page costs the same.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::Context;
use crate::testkit::mock::protocol::{Refusal, Xml, ensure};

const MIN_RESULTS: usize = 5;

/// The page that a call asks for.
pub(super) struct Pager {
    /// The position of its first item.
    pub start: u64,
    number: u64,
    size: usize,
    endless: bool,
}

pub(super) struct Page<T> {
    pub items: Vec<T>,
    next_token: Option<String>,
}

impl Pager {
    pub fn new(cx: &mut Context, max_results: usize, by_ids: bool) -> Result<Self, Refusal> {
        let (start, number) = match cx.form.get("NextToken").filter(|token| !token.is_empty()) {
            Some(token) => decode(token).ok_or_else(|| {
                Refusal::client("InvalidPaginationToken", "Unable to parse pagination token")
            })?,
            None => (0, 0),
        };
        let endless = cx.settings.endless_pages && !by_ids;
        let Some(asked) = cx.form.parse::<usize>("MaxResults")? else {
            return Ok(Self { start, number, size: usize::MAX, endless });
        };
        ensure(!by_ids, || {
            let set = if cx.form.has("InstanceId") { "instancesSet" } else { "idSet" };
            let message =
                format!("The parameter {set} cannot be used with the parameter maxResults");
            Refusal::combination(message)
        })?;
        ensure((MIN_RESULTS..=max_results).contains(&asked), || {
            Refusal::invalid(format!(
                "Value ( {asked} ) for parameter maxResults is invalid. Expecting a value between \
                 {MIN_RESULTS} and {max_results}."
            ))
        })?;
        let full = asked.min(cx.settings.max_page.max(1));
        let size = match (cx.settings.ragged_pages, number % 2) {
            (false, _) => full,
            (true, 0) => 0,
            (true, _) => cx.rng.usize(1..=full),
        };
        Ok(Self { start, number, size, endless })
    }

    /// `items` come with their positions, in order.
    pub fn take<T>(&self, items: impl Iterator<Item = (u64, T)>) -> Page<T> {
        let mut rest = items.skip_while(|(position, _)| *position < self.start);
        let items = rest.by_ref().take(self.size).map(|(_, item)| item).collect();
        let number = self.number.wrapping_add(1);
        let next = rest.next().map(|(position, _)| position).or(self.endless.then_some(u64::MAX));
        let token = |position| BASE64_STANDARD.encode(format!("page:{position}:{number}"));
        Page { items, next_token: next.map(token) }
    }
}

fn decode(token: &str) -> Option<(u64, u64)> {
    let text = String::from_utf8(BASE64_STANDARD.decode(token).ok()?).ok()?;
    let (position, number) = text.strip_prefix("page:")?.split_once(':')?;
    Some((position.parse().ok()?, number.parse().ok()?))
}

impl<T> Page<T> {
    pub fn render_token(&self, xml: &mut Xml) {
        xml.optional("nextToken", self.next_token.as_ref());
    }
}
