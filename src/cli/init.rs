use std::{
    fmt, fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use serde::Serialize;

use super::{
    Global,
    output::{self, Outcome},
};
use crate::{
    error::{Error, Result},
    ops::from_table::from_table,
};

const CONFIG: &str = include_str!("init.toml");
const CONTRACT: [(&str, &str); 3] = [
    ("event.toml", include_str!("../../schemas/order.placed/event.toml")),
    ("v1.avsc", include_str!("../../schemas/order.placed/v1.avsc")),
    ("v1.example.json", include_str!("../../schemas/order.placed/v1.example.json")),
];

/// Write outboxd.toml and a first contract; existing files are left alone
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  outboxd init\n  outboxd init --from-table public.outbox")]
pub struct Args {
    /// Map this existing table, written as in SQL, instead; reads its columns from DATABASE_URL
    #[arg(long, value_name = "NAME")]
    from_table: Option<String>,
}

#[derive(Default, Serialize)]
struct Report {
    written: Vec<PathBuf>,
    kept: Vec<PathBuf>,
    #[serde(skip)]
    is_draft: bool,
}

pub async fn run(args: Args, global: &Global) -> Result<Outcome> {
    let mut report = Report::default();
    if let Some(table) = &args.from_table {
        report.create(&global.config, &from_table(table).await?)?;
        report.is_draft = true;
        return output::report(&report, global.json).map(|()| Outcome::Fine);
    }
    report.create(&global.config, CONFIG)?;
    let schemas = global.config.with_file_name("schemas");
    if fs::read_dir(&schemas).is_ok_and(|mut entries| entries.next().is_some()) {
        report.kept.push(schemas);
    } else {
        for (name, text) in CONTRACT {
            report.create(&schemas.join("order.placed").join(name), text)?;
        }
    }
    output::report(&report, global.json)?;
    Ok(Outcome::Fine)
}

impl Report {
    fn create(&mut self, path: &Path, text: &str) -> Result<()> {
        let failed = |cause: io::Error| {
            Error::usage(
                format!("cannot write {}: {cause}", path.display()),
                "run it in a folder that you may write to",
            )
        };
        path.parent().map_or(Ok(()), fs::create_dir_all).map_err(failed)?;
        match fs::File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes())) {
            Ok(()) => self.written.push(path.into()),
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => self.kept.push(path.into()),
            Err(cause) => return Err(failed(cause)),
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.written.iter().try_for_each(|path| writeln!(f, "wrote {}", path.display()))?;
        self.kept.iter().try_for_each(|path| writeln!(f, "kept {}, which already exists", path.display()))?;
        if self.is_draft {
            return f.write_str("next: settle the comments in the configuration, and run `outboxd setup`");
        }
        f.write_str(
            "next: set DATABASE_URL, check the addresses in the configuration, and run `outboxd setup`",
        )
    }
}
