//! `procura reg-e`: liability and deadlines under Regulation E, from a file of facts.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use procura_rules::regulation_e::{Analysis, CAVEAT, DisputeFacts, analyse};

pub(crate) fn print(facts: &Path, as_json: bool, out: &mut impl Write) -> Result<()> {
    let analysis = read(facts).with_context(|| facts.display().to_string())?;
    if as_json {
        writeln!(out, "{}", serde_json::to_string_pretty(&analysis)?)?;
        return Ok(());
    }
    print_analysis(&analysis, out)
}

pub(crate) fn print_analysis(analysis: &Analysis, out: &mut impl Write) -> Result<()> {
    for reading in [&analysis.if_unauthorized, &analysis.if_authority_exceeded].into_iter().flatten() {
        writeln!(out, "{} ({})", reading.title, reading.citation)?;
        let customer = reading.consumer_liability.grouped();
        let bank = reading.bank_liability.grouped();
        writeln!(out, "  The customer bears ${customer}, and the bank ${bank}.")?;
        list(&reading.working, out)?;
    }
    if !analysis.deadlines.is_empty() {
        writeln!(out, "Deadlines")?;
        for deadline in &analysis.deadlines {
            let date = deadline.date.strftime("%a %e %b %Y");
            writeln!(out, "  {date}  {} ({})", deadline.duty, deadline.citation)?;
        }
        writeln!(out)?;
    }
    for (heading, sentences) in [("Outside the rules", &analysis.outside), ("Assumed", &analysis.assumptions)]
    {
        if !sentences.is_empty() {
            writeln!(out, "{heading}")?;
            list(sentences, out)?;
        }
    }
    Ok(writeln!(out, "{CAVEAT}")?)
}

fn read(path: &Path) -> Result<Analysis> {
    let mut bytes = Vec::new();
    let most = u64::from(DisputeFacts::MAX_BYTES);
    let length = File::open(path)?.take(most + 1).read_to_end(&mut bytes)?;
    ensure!(u64::try_from(length)? <= most, "this is over {} MiB, too large for a file of facts", most >> 20);
    ensure!(!bytes.starts_with(b"PK"), "this is a zip. Give the regulation-e.json that is inside it");
    let json = String::from_utf8(bytes).ok().context("this is not UTF-8 text. Save it as UTF-8")?;
    Ok(analyse(&DisputeFacts::parse(&json)?)?)
}

fn list(sentences: &[String], out: &mut impl Write) -> Result<()> {
    for sentence in sentences {
        writeln!(out, "  - {sentence}")?;
    }
    Ok(writeln!(out)?)
}
