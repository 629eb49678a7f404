//! Puts the results into `docs/performance.md`, after comments that name their groups.

use crate::table::{HEADING, Row};

const END: &str = "<!-- end -->";

/// A table is replaced only if all its groups have run, so each names its own hardware.
pub fn update(page: &str, results: &[(&str, Vec<Row>)], hardware: &str, versions: &str) -> String {
    let rows_of = |group: &str| results.iter().find(|(name, _)| *name == group).map(|(_, rows)| rows);
    let rewrite = |part: &str| {
        let (before, marked) = part.split_once("<!-- ")?;
        let (marker, _) = marked.split_once(" -->")?;
        let text = match marker.strip_prefix("groups: ") {
            None => versions.to_owned(),
            Some(groups) => {
                let rows: Vec<_> = groups.split(' ').map(rows_of).collect::<Option<_>>()?;
                let rows: String = rows.into_iter().flatten().map(|row| format!("{row}\n")).collect();
                format!("{HEADING}\n{rows}\nOn {hardware}.")
            }
        };
        Some(format!("{before}<!-- {marker} -->\n\n{text}\n\n"))
    };
    page.split(END).map(|part| rewrite(part).unwrap_or_else(|| part.into())).collect::<Vec<_>>().join(END)
}
