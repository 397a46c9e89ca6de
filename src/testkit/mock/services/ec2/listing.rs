//! What most Describe actions share: a list of ids, filters and paging.

use super::{Context, Reply, filter::Filters, ids, page::Pager};
use crate::testkit::mock::{
    protocol::{Refusal, Xml},
    state::Tags,
};

/// One row of a listing.
pub(super) struct Row<'a, T> {
    pub id: &'a str,
    /// Pairs of a filter's name and a value that passes it. A name may come several times, or never.
    pub attributes: Vec<(&'static str, String)>,
    pub tags: Option<&'a Tags>,
    pub item: T,
}

impl<'a, T> Row<'a, T> {
    pub fn new(id: &'a str, item: T) -> Self {
        Self { id, attributes: Vec::new(), tags: None, item }
    }

    pub fn with(self, filter: &'static str, value: impl ToString) -> Self {
        self.with_each(filter, [value])
    }

    pub fn with_each(
        mut self,
        filter: &'static str,
        values: impl IntoIterator<Item = impl ToString>,
    ) -> Self {
        self.attributes.extend(values.into_iter().map(|value| (filter, value.to_string())));
        self
    }

    pub fn tagged(self, tags: &'a Tags) -> Self {
        Self { tags: Some(tags), ..self }
    }
}

/// A Describe action that takes ids, filters and paging.
pub(super) struct Listing<'a> {
    pub ids: Vec<&'a str>,
    filters: Filters<'a>,
    pager: Pager,
}

impl<'a> Listing<'a> {
    /// `filters` are the names that the action takes besides those for tags.
    pub fn new(
        cx: &mut Context<'a>,
        id_parameter: &str,
        filters: &[&str],
    ) -> Result<Self, Refusal> {
        let ids = cx.form.list(id_parameter);
        let max_results = if id_parameter == "InstanceType" { 100 } else { 1000 };
        let pager = Pager::new(cx, max_results, !ids.is_empty())?;
        Ok(Self { filters: Filters::parse(&cx.form, filters)?, ids, pager })
    }

    /// For an action that has no filters for tags.
    pub fn without_tags(self) -> Result<Self, Refusal> {
        self.filters.refuse_tags().map(|()| self)
    }

    /// Fails unless each id that the call names is among `rows`.
    pub fn require<T>(&self, kind: &ids::Kind, rows: &[Row<T>]) -> Result<(), Refusal> {
        kind.require(&self.ids, |id| rows.iter().any(|row| row.id == id))
    }

    /// The position of the page's first row.
    pub fn start(&self) -> u64 {
        self.pager.start
    }

    /// Whether the call's ids, if it has any, include this one.
    pub fn asks_for(&self, id: &str) -> bool {
        self.ids.is_empty() || self.ids.contains(&id)
    }

    pub fn reply<T>(
        &self,
        cx: &Context,
        set: &str,
        rows: Vec<Row<T>>,
        render: impl Fn(&mut Xml, &T),
    ) -> Reply {
        // Number only the matching rows, so that adding or removing an unrelated resource between
        // two pages does not shift this listing.
        let rows = rows.into_iter().filter(|row| self.wants(row));
        self.reply_from(cx, set, (0..).zip(rows), render)
    }

    fn wants<T>(&self, row: &Row<T>) -> bool {
        self.asks_for(row.id)
            && self.filters.pass_any(row.tags.unwrap_or(&Tags::new()), &row.attributes)
    }

    /// The rows come with their positions, which must not shift between one page and the next.
    pub fn reply_from<'r, T>(
        &self,
        cx: &Context,
        set: &str,
        rows: impl Iterator<Item = (u64, Row<'r, T>)>,
        render: impl Fn(&mut Xml, &T),
    ) -> Reply {
        let page = self.pager.take(rows.filter(|(_, row)| self.wants(row)));
        cx.reply(|xml| {
            xml.items(set, &page.items, |xml, row| {
                render(xml, &row.item);
                row.tags.inspect(|tags| xml.tags(tags));
            });
            page.render_token(xml);
        })
    }
}
