//! The PRAGMAs.

use super::{Command, Name};

/// What a PRAGMA takes, and the command that it makes of that.
#[derive(Clone, Copy, Debug)]
pub enum Form {
    /// Nothing.
    Bare(fn() -> Command),
    /// A view's name, written as in SQL.
    View(fn(Name) -> Command),
    /// A catalog, a schema and a view, each as plain text.
    Parts(fn(Name) -> Command),
}

impl Form {
    /// The names of the parameters, which are all `VARCHAR`.
    pub fn parameters(self) -> &'static [&'static str] {
        match self {
            Self::Bare(_) => &[],
            Self::View(_) => &["view_name"],
            Self::Parts(_) => &["catalog", "schema", "view_name"],
        }
    }
}

/// A PRAGMA, as it is registered with DuckDB.
#[derive(Debug)]
pub struct Pragma {
    /// Its name.
    pub name: &'static str,
    /// Its parameters and meaning.
    pub form: Form,
    /// What `duckdb_functions()` says of it.
    pub description: &'static str,
}

impl Pragma {
    /// A call of it.
    pub fn example(&self) -> String {
        let arguments = match self.form {
            Form::Bare(_) => "",
            Form::View(_) => "('daily_sales')",
            Form::Parts(_) => "('memory', 'main', 'daily_sales')",
        };
        format!("PRAGMA {}{arguments}", self.name)
    }
}

fn refresh(name: Name) -> Command {
    Command::Refresh { name, method: None }
}

/// Every PRAGMA.
pub static ALL: [Pragma; 10] = [
    Pragma {
        name: "refresh",
        form: Form::View(refresh),
        description: "Brings a materialized view up to date",
    },
    Pragma {
        name: "refresh_options",
        form: Form::Parts(refresh),
        description: "Brings the materialized view in a given catalog and schema up to date",
    },
    Pragma {
        name: "refresh_all",
        form: Form::Bare(|| Command::RefreshAll),
        description: "Brings every materialized view up to date, in dependency order",
    },
    Pragma {
        name: "refresh_cost",
        form: Form::View(Command::Cost),
        description: "Compares the cost of refreshing a materialized view incrementally with \
                      that of recomputing it",
    },
    Pragma {
        name: "refresh_history",
        form: Form::View(Command::History),
        description: "Lists the recent refreshes of a materialized view, newest first",
    },
    Pragma {
        name: "refresh_status",
        form: Form::View(Command::Status),
        description: "Shows a materialized view's schedule, pending rows and last error",
    },
    Pragma {
        name: "materialized_views",
        form: Form::Bare(|| Command::List),
        description: "Lists the materialized views",
    },
    Pragma {
        name: "refresh_explain",
        form: Form::View(Command::Explain),
        description: "Shows a materialized view's plan and the SQL of its next refresh",
    },
    Pragma {
        name: "refresh_verify",
        form: Form::View(Command::Verify),
        description: "Refreshes a materialized view and compares it with a fresh run of its query",
    },
    Pragma {
        name: "ivm_upsert",
        form: Form::Parts(Command::Upsert),
        description: "Computes the change to a plain view from delta_<table> tables, into the \
                      table delta_<view>",
    },
];
