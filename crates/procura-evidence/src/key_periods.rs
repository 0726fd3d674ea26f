//! Holding each of the bank's signatures to the period of its key.
//!
//! A package says itself when it was made, and whoever has a key can write any time there. So a period alone stops only
//! a forger who gives the true time. One who gives an earlier time is stopped by a witness, which saw the forged records
//! late or never.

use jiff::{SignedDuration, Timestamp};
use procura_rules::record::Event;

use crate::examine::ExaminedPackage;
use crate::keys::KeyPeriod;
use crate::manifest::{CHECKPOINT, SIGNATURE};
use crate::witnessed::{Sighting, Sightings};
use crate::{BankKeys, KeyPurpose, PackageFault, PackageFiles};

/// A node whose clock is behind may begin to use a key this much too early.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);

/// What the periods of the keys show of a package that they do not refuse.
#[derive(Default)]
pub(crate) struct PeriodRemarks {
    pub(crate) proven: Vec<String>,
    pub(crate) cautions: Vec<String>,
    /// Whether a key that vouches for the whole package was stolen, and nothing shows that it signed before that.
    pub(crate) may_be_forged: bool,
}

/// Periods and cosignatures are in whole seconds.
fn is_after(time: Timestamp, limit: Option<Timestamp>) -> Option<Timestamp> {
    limit.filter(|limit| time.as_second() > limit.as_second())
}

impl KeyPeriod {
    /// Why the bank cannot have signed with this key at `time`, and since or until when.
    fn excludes(&self, time: Timestamp) -> Option<(&'static str, Timestamp)> {
        let too_early = self.from.filter(|from| from.duration_since(time) > CLOCK_SKEW);
        self.ended_before(time).or(too_early.map(|from| ("came into use only on", from)))
    }

    fn ended_before(&self, time: Timestamp) -> Option<(&'static str, Timestamp)> {
        let stolen = is_after(time, self.stolen_at).map(|at| ("the bank reports stolen from", at));
        stolen.or(is_after(time, self.until).map(|until| ("went out of use on", until)))
    }
}

/// Refuses a package whose manifest or checkpoint was signed outside its key's period.
pub(crate) fn check(
    package: &ExaminedPackage<'_>,
    members: &PackageFiles,
    keys: &BankKeys,
    sightings: Option<&Sightings<'_>>,
    is_report_checked: bool,
) -> Result<PeriodRemarks, PackageFault> {
    let log_key = package.checkpoint.signer().thumbprint().to_string();
    let signers = [
        (
            SIGNATURE,
            KeyPurpose::Package,
            keys.period_of_signer(KeyPurpose::Package, members.text(SIGNATURE)?),
        ),
        (CHECKPOINT, KeyPurpose::Log, keys.period(KeyPurpose::Log, &log_key)),
    ];
    let moment = |time| package.time.to_the_second(time);
    let made_at = moment(package.made_at);
    let seen = sightings.map(|sightings| sightings.of_everything(package));
    let mut remarks = PeriodRemarks::default();
    for (member, purpose, period) in signers {
        let refuse = |problem: String| Err(PackageFault::new(member, problem));
        let Some(period) = period else { return refuse("it does not name its key".to_owned()) };
        if let Some((why, when)) = period.excludes(package.made_at) {
            return refuse(format!(
                "it was made on {made_at}, and signed with a {purpose} key that {why} {}",
                moment(when)
            ));
        }
        // A package that no witness saw whole may have been made at any time.
        let seen_at = seen.map(|seen| seen.map_or(Timestamp::MAX, |seen| seen.at));
        if let Some((why, when)) = seen_at.and_then(|seen_at| period.ended_before(seen_at)) {
            return refuse(format!(
                "it says that it was made on {made_at}, but it is signed with a {purpose} key that {why} {}, and no witness \
                 had seen its records by then. Ask the bank for a new package",
                moment(when)
            ));
        }
        match (period.stolen_at.map(moment), seen.flatten()) {
            // A witness vouches for the records alone. A thief could put any report beside honest ones, by naming an
            // earlier edition.
            (Some(stolen), Some(_)) if purpose == KeyPurpose::Package && !is_report_checked => {
                return refuse(format!(
                    "its report is not the one that its records yield, and the key that vouches for it is reported stolen \
                     from {stolen}. Check it with the version that made it, or ask the bank for a new package"
                ));
            }
            (Some(stolen), Some(Sighting { witness, .. })) => remarks.proven.push(format!(
                "The bank reports its {purpose} key stolen from {stolen}. The witness “{witness}” had seen every record here by then, so the thief wrote none."
            )),
            (Some(stolen), None) => {
                remarks.may_be_forged = true;
                remarks.cautions.push(format!(
                    "The bank reports its {purpose} key stolen from {stolen}. The thief could have made this package, with any \
                     date. To tell, give a witness's key with --witness, or ask the bank for a new package."
                ));
            }
            (None, _) => remarks.cautions.extend(is_after(package.made_at, period.replaced_at).map(|replaced| {
                format!(
                    "Its {purpose} key had been replaced on {}, before this package was made. Only a node that got the new key \
                     late would sign with it. Ask the bank for a new package.",
                    moment(replaced)
                )
            })),
        }
    }
    remarks.cautions.extend(signatures_in_records(package, keys));
    Ok(remarks)
}

/// A record cannot be mended, and a package must always be possible. So a signature in a record that is outside its
/// key's period is a caution. The log vouches for that record all the same.
fn signatures_in_records(package: &ExaminedPackage<'_>, keys: &BankKeys) -> Option<String> {
    let entries = package.chains.iter().flat_map(|chain| &chain.disclosed).map(|record| &record.entry);
    let mut outside = entries.filter_map(|entry| {
        let (purpose, jws) = match &entry.event {
            Event::Revision { jws, .. } | Event::Receipt { jws, .. } => (KeyPurpose::Revision, jws.as_str()),
            Event::Applied { signed, .. } => (KeyPurpose::Revision, signed.jws.as_str()),
            Event::Intent { layers, .. } => (KeyPurpose::Intent, layers.layer1.split('~').next()?),
            _ => return None,
        };
        let why = match keys.period_of_signer(purpose, jws) {
            Some(period) => period
                .excludes(entry.at)
                .map(|(why, when)| format!("{why} {}", package.time.to_the_second(when)))?,
            None => "it does not name".to_owned(),
        };
        let operation = entry.event.operation()?;
        Some(format!(
            "{operation}, of {}, with a {purpose} key that {why}",
            package.time.to_the_second(entry.at)
        ))
    });
    let first = outside.next()?;
    Some(format!(
        "Signatures on terms, receipts or records of intent that are outside their key's period: {}. Only the log vouches for \
         those. The first is for {first}.",
        outside.count() + 1
    ))
}
