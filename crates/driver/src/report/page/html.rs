//! Markup that is safe by construction: all but a literal in the source is escaped.

use std::fmt::Display;

#[derive(Default)]
pub struct Html(String);

impl Html {
    pub fn literal(markup: &'static str) -> Self {
        Self(markup.to_owned())
    }

    pub fn into_string(self) -> String {
        self.0
    }
}

pub fn text(text: impl Display) -> Html {
    let mut escaped = String::new();
    for character in text.to_string().chars() {
        match character {
            '<' | '>' | '&' | '"' | '\'' => escaped += &format!("&#{};", u32::from(character)),
            _ if character.is_control() => escaped.extend(character.escape_default()),
            _ => escaped.push(character),
        }
    }
    Html(escaped)
}

pub fn element(
    tag: &'static str,
    attributes: &[(&'static str, &dyn Display)],
    children: impl IntoIterator<Item = Html>,
) -> Html {
    let attributes: String =
        attributes.iter().map(|(name, value)| format!(" {name}=\"{}\"", text(value).0)).collect();
    Html(format!("<{tag}{attributes}>{}</{tag}>", Html::from_iter(children).0))
}

/// An element that holds only text.
pub fn words(tag: &'static str, content: impl Display) -> Html {
    element(tag, &[], [text(content)])
}

/// A heading that starts with `>` is that of a column of numbers. A row may have an `id`.
pub fn table(headings: &[&'static str], rows: impl IntoIterator<Item = (Option<String>, Vec<Html>)>) -> Html {
    let cell = |tag, heading: &str, content| match heading.starts_with('>') {
        true => element(tag, &[("class", &"number")], [content]),
        false => element(tag, &[], [content]),
    };
    let head = headings.iter().map(|heading| cell("th", heading, text(heading.trim_start_matches('>'))));
    let row = |(id, cells): (Option<String>, Vec<Html>)| {
        let cells = headings.iter().zip(cells).map(|(heading, content)| cell("td", heading, content));
        element("tr", id.as_ref().map(|id| ("id", id as &dyn Display)).as_slice(), cells)
    };
    let table =
        element("table", &[], [element("tr", &[], head)].into_iter().chain(rows.into_iter().map(row)));
    element("div", &[("class", &"wide")], [table])
}

impl FromIterator<Html> for Html {
    fn from_iter<T: IntoIterator<Item = Html>>(parts: T) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }
}
