//! `.dockerignore`. Unlike Git's, its patterns start at the top, and an exception reaches into a folder that is left out.

use regex::bytes::{RegexSet, RegexSetBuilder};

#[derive(Default)]
pub struct Ignore {
    patterns: RegexSet,
    /// For each pattern that is an exception: its text up to the first wildcard.
    exceptions: Vec<Option<String>>,
}

impl Ignore {
    pub fn new(text: &str) -> Result<Self, regex::Error> {
        let lines =
            text.lines().filter(|line| !line.starts_with('#')).map(str::trim).filter(|line| !line.is_empty());
        let (patterns, exceptions): (Vec<_>, _) = lines
            .map(|line| {
                let exception = line.strip_prefix('!').map(str::trim);
                let pattern = clean(exception.unwrap_or(line));
                let start = pattern.split(['*', '?', '[', '\\']).next().unwrap_or_default().to_owned();
                (expression(&pattern), exception.and(Some(start)))
            })
            .unzip();
        Ok(Self { patterns: RegexSetBuilder::new(patterns).dot_matches_new_line(true).build()?, exceptions })
    }

    pub fn leaves_out(&self, path: &[u8]) -> bool {
        self.patterns.matches(path).iter().next_back().is_some_and(|last| self.exceptions[last].is_none())
    }

    pub fn may_keep_some_of(&self, folder: &[u8]) -> bool {
        self.exceptions
            .iter()
            .flatten()
            .any(|start| start.as_bytes().starts_with(folder) || folder.starts_with(start.as_bytes()))
    }
}

fn clean(pattern: &str) -> String {
    let mut parts = Vec::new();
    for part in pattern.split('/').filter(|part| !part.is_empty() && *part != ".") {
        if part != ".." || parts.pop().is_none() {
            parts.push(part);
        }
    }
    parts.join("/")
}

/// It also matches all that is below what it names.
fn expression(pattern: &str) -> String {
    const ANY: &str = "(?-u:.)*";
    let (mut expression, mut letters) = (String::new(), pattern.chars().peekable());
    while let Some(letter) = letters.next() {
        expression += &match letter {
            '*' if letters.next_if_eq(&'*').is_none() => "(?-u:[^/])*".into(),
            '*' if letters.next_if_eq(&'/').is_some() => format!("(?:{ANY}/)?"),
            '*' => ANY.into(),
            '?' => "[^/]".into(),
            '[' => format!(
                "[{}]",
                String::from_iter(letters.by_ref().take_while(|letter| *letter != ']')).replace('[', r"\[")
            ),
            '\\' => regex::escape(&String::from_iter(letters.next())),
            _ => regex::escape(&letter.to_string()),
        };
    }
    format!("^{expression}(?:/{ANY})?$")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_mean_to_docker() {
        for (patterns, left_out, kept) in [
            ("*.log", "a.log", "logs/a.log"),
            ("**/*.log", "a.log x/y/a.log", "a.logs"),
            ("**.log", "a.log x/y/a.log", "log"),
            ("/build/\n./dist", "build build/x dist/a/b", "src/build builds"),
            ("*\n!src\nsrc/secret", "README src/secret/key", "src src/main.rs"),
            ("docs\n!docs/keep.md", "docs docs/other.md", "docs/keep.md"),
            ("# a\n temp? \n[a-c].txt\n{x,y}\n\\*", "temp1 b.txt {x,y} *", "# temp temp12 d.txt x"),
            ("a/**", "a/b a/b/c", "a"),
        ] {
            let ignore = Ignore::new(patterns).unwrap();
            for (paths, expected) in [(left_out, true), (kept, false)] {
                for path in paths.split(' ') {
                    assert_eq!(ignore.leaves_out(path.as_bytes()), expected, "{path} under {patterns:?}");
                }
            }
        }
    }
}
