//! Files as a source. A refresh lists them once, and reads that list and nothing else.
//!
//! A reader does not read a file by itself: it takes the dialect from the first file, the columns
//! from the leading ones, and the types of hive partitions from every path. So new files are read
//! behind *witnesses*, a few old files from which the reader detects what it would from all of
//! them. The witnesses' own rows are skipped.

mod listing;
mod reader;

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::external::{Finding, Schema, Survey, describe};
use crate::db::Db;
use listing::File;
use reader::Format;
pub use reader::{FILE_INDEX, Files};

/// What a view has read of some files.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Manifest {
    files: Vec<File>,
    witnesses: Witnesses,
    rows_per_byte: f64,
}

/// See the module's header.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Witnesses {
    /// The files from which the columns are detected.
    sampled: Vec<String>,
    /// Those that are there for their paths alone.
    named: Vec<String>,
}

/// The names of the hive partitions in a path.
fn partitions(path: &str) -> BTreeSet<&str> {
    let folders = path.rsplit(['/', '\\']).skip(1);
    let pairs = folders.filter(|folder| !folder.contains(['?', '\n']));
    pairs
        .filter_map(|folder| folder.split_once('='))
        .filter(|(key, value)| !key.is_empty() && !value.contains('='))
        .map(|(key, _)| key)
        .collect()
}

/// A reader, the columns that it must have, and its files.
struct Listed<'a> {
    db: &'a Db,
    reader: &'a Files,
    schema: &'a Schema,
    files: &'a [File],
}

impl Files {
    /// About how many rows the files have.
    pub(super) async fn count(&self, db: &Db) -> u64 {
        let files = self.list(db).await;
        (self.rows_per_byte(db, &files).await * bytes(&files)) as u64
    }

    /// As measured on a file of middling size.
    async fn rows_per_byte(&self, db: &Db, files: &[File]) -> f64 {
        let mut filled: Vec<_> = files.iter().filter(|file| file.size > 0).collect();
        filled.sort_by_key(|file| file.size);
        let (Some(first), Some(middle)) = (files.first(), filled.get(filled.len() / 2)) else {
            return 0.0;
        };
        // By itself, a file may not suit options that name columns.
        let rows = match self.format {
            Format::Parquet => self.over([*middle], None),
            _ if self.by_name || first.size == 0 => return 0.01,
            _ => format!(
                "{} WHERE {FILE_INDEX} = 1",
                self.over([first, middle], None)
            ),
        };
        db.query(&format!("SELECT count(*) FROM {rows}")).await[0].float(0) / middle.size as f64
    }

    /// What has happened since `earlier`. Unless `thorough` is set, no file is opened, so that a
    /// bad one fails nothing, and rows are estimated.
    pub(super) async fn survey(
        &self,
        db: &Db,
        schema: &Schema,
        earlier: Option<Manifest>,
        thorough: bool,
    ) -> Survey<Manifest> {
        let (listed_at, mut files) = (listing::now(), self.list(db).await);
        if files.is_empty() {
            return Survey::reshaped(format!("no file matches {}", self.label()));
        }
        let earlier = earlier.unwrap_or_default();
        let known: HashMap<_, _> = (earlier.files.iter())
            .map(|file| (file.path.as_str(), file))
            .collect();
        let rewritten = match thorough {
            true => listing::settle(db, &mut files, listed_at, &known).await,
            false => None,
        };
        let listed = Listed {
            db,
            reader: self,
            schema,
            files: &files,
        };
        let added: Vec<_> = (files.iter())
            .filter(|file| !known.contains_key(file.path.as_str()))
            .collect();
        let (mut witnesses, mut rows_per_byte) = (earlier.witnesses.clone(), earlier.rows_per_byte);
        let mut loss = (rewritten.map(|path| format!("the file {path} has changed")))
            .or_else(|| listed.loss(&earlier.files, &known, &added));
        if thorough && (loss.is_some() || !added.is_empty()) {
            let is_sound = match loss {
                None => listed.admit(&mut witnesses, &added).await,
                Some(_) => listed.has_schema(&self.over(&files, None)).await,
            };
            if !is_sound {
                let cause = loss.unwrap_or_else(|| format!("the file {} is new", added[0].path));
                return Survey::reshaped(format!(
                    "{cause}, and the columns or types of {} are no longer the same",
                    self.label()
                ));
            }
            if loss.is_some() {
                witnesses = listed.choose(&[]).await;
            } else if let [only] = earlier.files.as_slice() {
                loss = listed.second_reading(only, &witnesses).await;
            }
            if rows_per_byte == 0.0 {
                rows_per_byte = self.rows_per_byte(db, &files).await;
            }
        }
        let finding = match loss {
            Some(reason) => Finding::Lost(reason),
            None if added.is_empty() => Finding::Same,
            None => Finding::Added {
                rows: format!(
                    "{} WHERE {FILE_INDEX} >= {}",
                    listed.behind(&witnesses, &added),
                    witnesses.sampled.len() + witnesses.named.len()
                ),
                about: (rows_per_byte * bytes(added.iter().copied())).round() as u64,
            },
        };
        Survey {
            contents: self.over(&files, None),
            finding,
            state: Some(Manifest {
                files,
                witnesses,
                rows_per_byte,
            }),
        }
    }
}

fn bytes<'a>(files: impl IntoIterator<Item = &'a File>) -> f64 {
    files.into_iter().map(|file| file.size as f64).sum()
}

impl Listed<'_> {
    /// Why the rows that were read from the files `earlier` may no longer be theirs.
    fn loss(
        &self,
        earlier: &[File],
        known: &HashMap<&str, &File>,
        added: &[&File],
    ) -> Option<String> {
        let Some(first) = earlier.first() else {
            return Some("the list of the files that were read is missing".into());
        };
        let has_changed = |file: &&File| {
            let old = known.get(file.path.as_str());
            old.is_some_and(|old| !file.looks_like(old))
        };
        if let Some(file) = self.files.iter().find(has_changed) {
            return Some(format!("the file {} has changed", file.path));
        }
        if self.files.len() - added.len() != earlier.len() {
            let paths: HashSet<_> = self.files.iter().map(|file| &file.path).collect();
            let gone = earlier.iter().find(|file| !paths.contains(&file.path));
            return Some(format!("the file {} is gone", gone.unwrap_or(first).path));
        }
        if self.reader.format != Format::Parquet && self.files[0].path != first.path {
            return Some(format!(
                "the new file {} sorts first, and so decides how the others are read",
                self.files[0].path
            ));
        }
        let is_novel = |file: &&&File| {
            let keys = partitions(&file.path);
            !earlier.iter().any(|old| partitions(&old.path) == keys)
        };
        let novel = added.iter().find(is_novel)?;
        Some(format!(
            "the new file {} has other hive partitions than the rest",
            novel.path
        ))
    }

    async fn has_schema(&self, call: &str) -> bool {
        describe(self.db, call).await == *self.schema
    }

    /// The call that reads `added` behind `witnesses`.
    fn behind(&self, witnesses: &Witnesses, added: &[&File]) -> String {
        let by_path: HashMap<_, _> = self.files.iter().map(|file| (&file.path, file)).collect();
        let paths = witnesses.sampled.iter().chain(&witnesses.named);
        let files = paths.map(|path| by_path[path]).chain(added.iter().copied());
        self.reader.over(files, Some(witnesses.sampled.len()))
    }

    /// Whether the columns are the same with `added`. If so, `witnesses` serve for reading those.
    async fn admit(&self, witnesses: &mut Witnesses, added: &[&File]) -> bool {
        let reader = self.reader;
        let place = |path: &String| self.files.iter().position(|file| file.path == *path);
        let first_added = place(&added[0].path).unwrap_or_default();
        // The union of types can be taken piece by piece. JSON's depends on how often a key occurs.
        let is_piecewise = reader.by_name
            && reader.format != Format::Json
            && witnesses.sampled.last().and_then(place) < Some(first_added);
        let is_sampled = first_added < reader.sample() && !is_piecewise;
        let is_partitioned = added.iter().any(|file| !partitions(&file.path).is_empty());
        if !(is_sampled || is_piecewise || is_partitioned) {
            return true;
        }
        let serve = self.has_schema(&self.behind(witnesses, added)).await;
        if (is_sampled || !serve) && !self.has_schema(&reader.over(self.files, None)).await {
            return false;
        }
        if !serve {
            *witnesses = self.choose(added).await;
        }
        true
    }

    /// Few witnesses for reading `added`. The files as a whole have the right columns.
    async fn choose(&self, added: &[&File]) -> Witnesses {
        let paths = |files: &[&File]| files.iter().map(|file| file.path.clone()).collect();
        let files: Vec<_> = self.files.iter().collect();
        let (sample, rest) = files.split_at(self.reader.sample().clamp(1, files.len()));
        let mut layouts = HashSet::from([partitions(&files[0].path)]);
        let mut novel = files.clone();
        novel.retain(|file| layouts.insert(partitions(&file.path)));
        // A reader that samples several files takes another path through DuckDB than one that
        // samples one, so the first may stand twice.
        let width = self.reader.sample().clamp(1, 2);
        let (first, last) = (sample[0], sample[sample.len() - 1]);
        let sample = match sample.len() < width {
            true => &[first, first],
            false => sample,
        };
        for sampled in [&[first, first][..width], &[first, last][..width], sample] {
            let witnesses = Witnesses {
                sampled: paths(sampled),
                named: paths(&novel),
            };
            if self.has_schema(&self.behind(&witnesses, added)).await {
                return witnesses;
            }
        }
        Witnesses {
            sampled: paths(sample),
            named: paths(rest),
        }
    }

    /// A text file that is no longer alone is sniffed once more. Tells if that changes its rows.
    async fn second_reading(&self, only: &File, witnesses: &Witnesses) -> Option<String> {
        if self.reader.format == Format::Parquet {
            return None;
        }
        let digest = "SELECT (count(*), sum(hash(*COLUMNS(*)))) FROM";
        let sql = format!(
            "SELECT ({digest} {}) IS NOT DISTINCT FROM ({digest} {} WHERE {FILE_INDEX} = 0)",
            self.reader.over(&self.files[..1], None),
            self.behind(witnesses, &[])
        );
        let is_same = self.db.query(&sql).await[0].flag(0);
        (!is_same).then(|| format!("DuckDB reads {} differently beside other files", only.path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_folders_are_partitions() {
        assert_eq!(partitions("a=1/x/b=2/c=3.csv"), ["a", "b"].into());
        assert_eq!(partitions("=1/a=1=2/b?=3/c.csv"), [].into());
    }
}
