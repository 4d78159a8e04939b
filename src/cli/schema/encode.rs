use std::{
    io::{self, BufRead, Read, Write},
    path::PathBuf,
};

use serde_json::json;

use crate::{
    cli::{
        Global,
        output::{self, Outcome},
    },
    contract::{Contracts, Level, Plan},
    error::{Error, Result},
    event::{Cause, Fault, MAX_ROW_BYTES},
};

/// Encode JSON lines from standard input; print each Avro datum in hex, or why it does not fit
#[derive(clap::Args)]
#[command(after_help = r#"Example:
  echo '{"order_id": "order-17", "total": "19.90"}' | outboxd schema encode order.placed"#)]
pub struct Args {
    /// The event type
    #[arg(value_name = "TYPE")]
    event_type: String,
    /// The version [default: the contract's default]
    #[arg(long, value_name = "N")]
    version: Option<u32>,
    /// The folder of contracts [default: the configuration's, else schemas]
    #[arg(long, value_name = "FOLDER")]
    schemas: Option<PathBuf>,
}

pub fn run(args: Args, global: &Global) -> Result<Outcome> {
    let plan = Contracts::read(&super::schemas_path(args.schemas, global)?, Some(Level::NONE))?
        .plan(&args.event_type, args.version)?;
    let (mut input, mut out) =
        (io::BufReader::new(io::stdin().lock()), io::BufWriter::new(io::stdout().lock()));
    let (mut line, mut any_failed) = (Vec::new(), false);
    while read_line(&mut input, &mut line)
        .map_err(|cause| Error::usage(format!("cannot read the input: {cause}"), "pipe JSON lines in"))?
    {
        if line.trim_ascii().is_empty() {
            continue;
        }
        let encoded = encode(&plan, &line);
        any_failed |= encoded.is_err();
        let written = match (encoded, global.json) {
            (Ok(hex), false) => writeln!(out, "{hex}"),
            (Err(fault), false) => writeln!(out, "error: {fault}"),
            (Ok(hex), true) => writeln!(out, "{}", json!({ "hex": hex })),
            (Err(fault), true) => writeln!(out, "{}", json!({ "error": fault.message, "path": fault.path })),
        };
        // A test may wait for each answer before it writes the next line.
        if !output::written(
            written.and_then(|()| if input.buffer().contains(&b'\n') { Ok(()) } else { out.flush() }),
        )? {
            break;
        }
    }
    output::written(out.flush())?;
    Ok(Outcome::findings_if(any_failed))
}

/// Keeps no more of a line than it takes to see that it is too long.
fn read_line(input: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    let length = input.take(MAX_ROW_BYTES as u64 + 1).read_until(b'\n', line)?;
    if line.pop_if(|last| *last == b'\n').is_none() && length > MAX_ROW_BYTES {
        input.skip_until(b'\n')?;
    }
    Ok(length > 0)
}

fn encode(plan: &Plan, line: &[u8]) -> Result<String, Fault> {
    if line.len() > MAX_ROW_BYTES {
        return Err(Fault::new(
            Cause::TooLarge,
            format!("the line is longer than {} MiB", MAX_ROW_BYTES >> 20),
        ));
    }
    let text = str::from_utf8(line).map_err(|_| Fault::new(Cause::Payload, "the line is not UTF-8 text"))?;
    let mut datum = Vec::new();
    plan.encode_example(text.trim_start_matches('\u{feff}'), &mut datum)?;
    Ok(hex::encode(datum))
}
