//! What the figures must show. Times drift between runs, so each target is a ratio within one.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use crate::cases::{Case, Figures};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Target {
    Read,
    Session,
    Refresh,
    Payment,
    Postgres,
    /// Needs 15 GB of disk
    Scale,
    OneGrant,
    SlowDisk,
    Latency,
    Memory,
}

#[derive(Clone, Copy)]
enum Bound {
    AtMost(f64),
    AtLeast(f64),
}

#[derive(Clone, Copy)]
enum Measure {
    Cpu,
    Rate,
}

pub(crate) struct Verdict {
    what: String,
    reached: f64,
    bound: Bound,
}

impl Target {
    fn ratios(self) -> &'static [(Measure, Case, Case, Bound)] {
        use Bound::{AtLeast, AtMost};
        use Measure::{Cpu, Rate};
        match self {
            Self::Read => &[
                (Cpu, Case::Read, Case::Nginx, AtMost(4.0)),
                (Rate, Case::Read, Case::FastMcp, AtLeast(25.0)),
            ],
            Self::Session => &[(Cpu, Case::Session, Case::Nginx, AtMost(9.0))],
            Self::Refresh => &[(Rate, Case::Refresh, Case::OidcProvider, AtLeast(3.0))],
            Self::Payment => &[(Rate, Case::Payment, Case::Read, AtLeast(0.2))],
            Self::Postgres => &[(Rate, Case::Postgres, Case::Read, AtLeast(0.5))],
            Self::Scale => &[
                (Cpu, Case::LargeStore, Case::SmallStore, AtMost(1.2)),
                (Cpu, Case::LargeStorePage, Case::SmallStorePage, AtMost(1.2)),
            ],
            Self::OneGrant => &[(Rate, Case::OneGrant, Case::Read, AtLeast(0.8))],
            Self::SlowDisk => &[(Rate, Case::SlowDisk, Case::ManyConnections, AtLeast(0.7))],
            Self::Latency | Self::Memory => &[],
        }
    }

    pub(crate) fn cases(self) -> Vec<Case> {
        match self {
            Self::Latency => vec![Case::UpstreamAlone, Case::NginxAlone, Case::ReadAlone],
            Self::Memory => vec![Case::Read, Case::ManyConnections],
            _ => self.ratios().iter().flat_map(|(_, one, other, _)| [*one, *other]).collect(),
        }
    }

    pub(crate) fn judge(self, figures: &BTreeMap<Case, Figures>, flush: Duration) -> Vec<Verdict> {
        let of = |case: Case| figures.get(&case).copied().unwrap_or_default();
        let added_micros = |case: Case| of(case).p50_micros - of(Case::UpstreamAlone).p50_micros;
        let ratio = |&(measure, one, other, bound): &(Measure, Case, Case, Bound)| {
            let (name, reached) = match measure {
                Measure::Cpu => ("CPU", of(one).cpu_micros / of(other).cpu_micros),
                Measure::Rate => ("Rate", of(one).calls_a_second / of(other).calls_a_second),
            };
            Verdict { what: format!("{name} of \"{one}\" over \"{other}\""), reached, bound }
        };
        match self {
            Self::Latency => vec![Verdict {
                what: "Added µs on one connection, against one flush and 3 times nginx's".to_owned(),
                reached: added_micros(Case::ReadAlone),
                bound: Bound::AtMost(flush.as_secs_f64() * 1e6 + 3.0 * added_micros(Case::NginxAlone)),
            }],
            Self::Memory => {
                self.cases().into_iter().map(|case| most_memory(case, of(case).megabytes)).collect()
            }
            _ => self.ratios().iter().map(ratio).collect(),
        }
    }
}

fn most_memory(case: Case, megabytes: f64) -> Verdict {
    Verdict { what: format!("Peak MB of \"{case}\""), reached: megabytes, bound: Bound::AtMost(50.0) }
}

/// From the peak of each minute. It takes two to compare.
pub(crate) fn judge_flatness(megabytes: &[f64]) -> Vec<Verdict> {
    let [first, _, ..] = megabytes else { return Vec::new() };
    let most = megabytes.iter().copied().fold(0.0, f64::max);
    let what = format!("Peak MB of {} minutes over that of the first", megabytes.len());
    vec![most_memory(Case::Read, most), Verdict { what, reached: most / first, bound: Bound::AtMost(1.1) }]
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (is_met, word, bound) = match self.bound {
            Bound::AtMost(bound) => (self.reached <= bound, "most", bound),
            Bound::AtLeast(bound) => (self.reached >= bound, "least", bound),
        };
        let mark = if is_met { "met" } else { "MISSED" };
        write!(f, "{mark:<7}{:>8.2}  at {word:<5} {bound:>7.2}  {}", self.reached, self.what)
    }
}
