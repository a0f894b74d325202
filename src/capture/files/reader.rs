//! A call of one of DuckDB's file readers, and the same call on other files.

use serde::{Deserialize, Serialize};

use super::listing::{self, File, WILDCARDS};
use crate::capture::external::Schema;
use crate::catalog::Overrides;
use crate::db::Db;
use crate::plan::Unsupported;
use crate::quote::{ident, list, literal};

/// The settings that bear on which files are read, and how.
const SETTINGS: [&str; 3] = ["file_search_path", "TimeZone", "Calendar"];

/// The virtual column that numbers the files of a list.
pub const FILE_INDEX: &str = "file_index";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Format {
    Parquet,
    Csv,
    Json,
    JsonObjects,
}

impl Format {
    fn of(function: &str) -> Option<Self> {
        Some(match function {
            "read_parquet" | "parquet_scan" => Self::Parquet,
            "read_csv" | "read_csv_auto" => Self::Csv,
            "read_json" | "read_json_auto" | "read_ndjson" | "read_ndjson_auto" => Self::Json,
            "read_json_objects" | "read_json_objects_auto" | "read_ndjson_objects" => {
                Self::JsonObjects
            }
            _ => return None,
        })
    }

    fn extension(self) -> &'static str {
        match self {
            Self::Parquet => "parquet",
            Self::Csv => "csv",
            Self::Json | Self::JsonObjects => "json",
        }
    }

    /// The option for the number of leading files from which columns are detected, and its default.
    fn sample(self) -> (&'static str, usize) {
        match self {
            Self::Csv => ("files_to_sniff", 10),
            Self::Json => ("maximum_sample_files", 32),
            Self::Parquet | Self::JsonObjects => ("maximum_sample_files", 1),
        }
    }
}

/// The files that one call of a reader reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Files {
    function: String,
    pub(super) format: Format,
    patterns: Vec<String>,
    /// The name of each option, and its value as SQL.
    options: Vec<(String, String)>,
    pub(super) by_name: bool,
    settings: Vec<(String, String)>,
}

impl Files {
    /// Whether `function` is a reader.
    pub fn are_read_by(function: &str) -> bool {
        Format::of(function).is_some()
    }

    /// The reader that DuckDB calls for `FROM 'path'`.
    pub fn reader_of(path: &str) -> Option<&'static str> {
        let path = path.to_lowercase();
        let plain = [".gz", ".zst"]
            .iter()
            .find_map(|end| path.strip_suffix(end));
        match plain.unwrap_or(&path).rsplit_once('.')?.1 {
            "parquet" => Some("read_parquet"),
            "csv" | "tsv" => Some("read_csv_auto"),
            "json" | "jsonl" | "ndjson" => Some("read_json_auto"),
            _ => None,
        }
    }

    /// A call under the connection's present settings. The names of `options` are in lower case.
    pub fn new(
        db: &Db,
        function: &str,
        patterns: Vec<String>,
        options: Vec<(String, String)>,
    ) -> Result<Self, Unsupported> {
        let refuse = |why: &str| Unsupported(format!("{function} is rerun, because {why}"));
        if options.iter().any(|(name, _)| name.contains("rejects")) {
            return Err(refuse("it stores rejected rows"));
        }
        let setting = |name: &&str| Some((name.to_string(), db.setting(name)?));
        let mut files = Self {
            function: function.into(),
            format: Format::of(function).ok_or_else(|| refuse("it is not a file reader"))?,
            patterns,
            options,
            by_name: false,
            settings: SETTINGS.iter().filter_map(setting).collect(),
        };
        files.by_name = match files.option("union_by_name").as_deref() {
            None | Some("false" | "0") => false,
            Some("true" | "1") => true,
            _ => return Err(refuse("its union_by_name is neither true nor false")),
        };
        let is = |name, values: &[&str]| values.contains(&&*files.option(name).unwrap_or_default());
        if files.are_csv() && !is("ignore_errors", &["", "false"]) && !is("all_varchar", &["true"])
        {
            return Err(refuse(
                "the rows that ignore_errors skips depend on which columns DuckDB's plan reads",
            ));
        }
        Ok(files)
    }

    fn option(&self, name: &str) -> Option<String> {
        let (_, value) = self.options.iter().find(|(given, _)| given == name)?;
        Some(value.trim_matches('\'').to_lowercase())
    }

    /// Whether they are CSV files.
    pub fn are_csv(&self) -> bool {
        self.format == Format::Csv
    }

    /// The rows of `files`, as a relation.
    pub(super) fn contents(&self, files: &[File]) -> String {
        // DuckDB folds no cast into the reader past a filter, and cannot remove this one.
        let barrier = if self.are_csv() {
            " WHERE random() >= 0"
        } else {
            ""
        };
        format!("{}{barrier}", self.over(files, None))
    }

    /// The patterns, as a message shows them.
    pub fn label(&self) -> String {
        list(&self.patterns)
    }

    /// The virtual columns whose values do not depend on the other files.
    pub fn virtual_columns(&self) -> &'static [(&'static str, &'static str)] {
        match self.format {
            Format::Parquet => &[("filename", "VARCHAR"), ("file_row_number", "BIGINT")],
            _ => &[("filename", "VARCHAR")],
        }
    }

    /// The settings of the call. Each can be overridden, so none is left out.
    pub(in crate::capture) fn enter(&self, db: &Db) -> Overrides {
        let settings = self.settings.iter();
        Overrides::default()
            .and(db, settings.map(|(name, value)| (&**name, &**value)))
            .unwrap_or_default()
    }

    /// The columns that the call has now.
    pub async fn schema(&self, db: &Db) -> Result<Schema, Unsupported> {
        if self.list(db).await.is_empty() {
            return Err(Unsupported(format!("no file matches {}", self.label())));
        }
        let patterns = list(self.patterns.iter().map(|pattern| literal(pattern)));
        let schema = db
            .describe(&format!("FROM {}", self.call(&patterns, None)))
            .await;
        if schema
            .iter()
            .any(|(name, _)| name.eq_ignore_ascii_case(FILE_INDEX))
        {
            return Err(Unsupported(format!(
                "a column of {} hides DuckDB's own {FILE_INDEX}",
                self.label()
            )));
        }
        Ok(schema)
    }

    /// The files that the call would read now, or none if it would fail for want of one.
    pub(super) async fn list(&self, db: &Db) -> Vec<File> {
        let mut files = Vec::new();
        for pattern in &self.patterns {
            let mut found = listing::matching(db, pattern).await;
            if found.is_empty() && !pattern.contains(WILDCARDS) {
                let (folder, extension) = (pattern.trim_end_matches('/'), self.format.extension());
                found = listing::matching(db, &format!("{folder}/**/*.{extension}")).await;
            }
            if found.is_empty() && self.option("allow_empty").as_deref() != Some("true") {
                return found;
            }
            files.extend(found);
        }
        files
    }

    /// From how many leading files the columns are detected, or a larger number.
    pub(super) fn sample(&self) -> usize {
        let (name, default) = self.format.sample();
        match self.option(name) {
            _ if self.by_name => usize::MAX,
            Some(count) => count.parse().unwrap_or(usize::MAX),
            None => default,
        }
    }

    /// The call on `files`. Given `sample`, it detects columns from so many of them.
    pub(super) fn over<'a>(
        &self,
        files: impl IntoIterator<Item = &'a File>,
        sample: Option<usize>,
    ) -> String {
        let sample = sample.filter(|_| !self.by_name && self.sample() > 1);
        self.call(&list(files.into_iter().map(File::pattern)), sample)
    }

    fn call(&self, patterns: &str, sample: Option<usize>) -> String {
        let sample = sample.map(|count| (self.format.sample().0.to_owned(), count.to_string()));
        let is_kept = |(name, _): &&(String, _)| sample.as_ref().is_none_or(|(own, _)| own != name);
        let options = self.options.iter().filter(is_kept).chain(&sample);
        let options = options.map(|(name, value)| format!(", {} := {value}", ident(name)));
        format!(
            "system.main.{}([{patterns}]{})",
            self.function,
            options.collect::<String>()
        )
    }
}
