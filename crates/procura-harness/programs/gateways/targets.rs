//! What the figures must show. Times drift between runs, so each target is a ratio within one.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use crate::cases::{BenchCase, Measurements};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum BenchTarget {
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
enum Threshold {
    AtMost(f64),
    AtLeast(f64),
}

#[derive(Clone, Copy)]
enum RatioOf {
    Cpu,
    Rate,
}

/// A limit on one case's figure, divided by the same figure of another case.
struct Ratio {
    of: RatioOf,
    case: BenchCase,
    baseline: BenchCase,
    bound: Threshold,
}

pub(crate) struct Verdict {
    what: String,
    reached: f64,
    bound: Threshold,
}

impl BenchTarget {
    fn ratios(self) -> &'static [Ratio] {
        use RatioOf::{Cpu, Rate};
        use Threshold::{AtLeast, AtMost};
        match self {
            Self::Read => &[
                Ratio { of: Cpu, case: BenchCase::Read, baseline: BenchCase::Nginx, bound: AtMost(4.0) },
                Ratio { of: Rate, case: BenchCase::Read, baseline: BenchCase::FastMcp, bound: AtLeast(25.0) },
            ],
            Self::Session => {
                &[Ratio { of: Cpu, case: BenchCase::Session, baseline: BenchCase::Nginx, bound: AtMost(9.0) }]
            }
            Self::Refresh => &[Ratio {
                of: Rate,
                case: BenchCase::Refresh,
                baseline: BenchCase::OidcProvider,
                bound: AtLeast(3.0),
            }],
            Self::Payment => &[Ratio {
                of: Rate,
                case: BenchCase::Payment,
                baseline: BenchCase::Read,
                bound: AtLeast(0.2),
            }],
            Self::Postgres => &[Ratio {
                of: Rate,
                case: BenchCase::Postgres,
                baseline: BenchCase::Read,
                bound: AtLeast(0.5),
            }],
            Self::Scale => &[
                Ratio {
                    of: Cpu,
                    case: BenchCase::LargeStore,
                    baseline: BenchCase::SmallStore,
                    bound: AtMost(1.2),
                },
                Ratio {
                    of: Cpu,
                    case: BenchCase::LargeStorePage,
                    baseline: BenchCase::SmallStorePage,
                    bound: AtMost(1.2),
                },
            ],
            Self::OneGrant => &[Ratio {
                of: Rate,
                case: BenchCase::OneGrant,
                baseline: BenchCase::Read,
                bound: AtLeast(0.8),
            }],
            Self::SlowDisk => &[Ratio {
                of: Rate,
                case: BenchCase::SlowDisk,
                baseline: BenchCase::ManyConnections,
                bound: AtLeast(0.7),
            }],
            Self::Latency | Self::Memory => &[],
        }
    }

    pub(crate) fn cases(self) -> Vec<BenchCase> {
        match self {
            Self::Latency => vec![BenchCase::UpstreamAlone, BenchCase::NginxAlone, BenchCase::ReadAlone],
            Self::Memory => vec![BenchCase::Read, BenchCase::ManyConnections],
            _ => self.ratios().iter().flat_map(|ratio| [ratio.case, ratio.baseline]).collect(),
        }
    }

    pub(crate) fn judge(self, figures: &BTreeMap<BenchCase, Measurements>, flush: Duration) -> Vec<Verdict> {
        let of = |case: BenchCase| figures.get(&case).copied().unwrap_or_default();
        let added_micros = |case: BenchCase| of(case).p50_micros - of(BenchCase::UpstreamAlone).p50_micros;
        let ratio = |&Ratio { of: measure, case, baseline, bound }: &Ratio| {
            let (name, reached) = match measure {
                RatioOf::Cpu => ("CPU", of(case).cpu_micros / of(baseline).cpu_micros),
                RatioOf::Rate => ("Rate", of(case).calls_a_second / of(baseline).calls_a_second),
            };
            Verdict { what: format!("{name} of \"{case}\" over \"{baseline}\""), reached, bound }
        };
        match self {
            Self::Latency => vec![Verdict {
                what: "Added µs on one connection, against one flush and 3 times nginx's".to_owned(),
                reached: added_micros(BenchCase::ReadAlone),
                bound: Threshold::AtMost(
                    flush.as_secs_f64() * 1e6 + 3.0 * added_micros(BenchCase::NginxAlone),
                ),
            }],
            Self::Memory => {
                self.cases().into_iter().map(|case| most_memory(case, of(case).megabytes)).collect()
            }
            _ => self.ratios().iter().map(ratio).collect(),
        }
    }
}

fn most_memory(case: BenchCase, megabytes: f64) -> Verdict {
    Verdict { what: format!("Peak MB of \"{case}\""), reached: megabytes, bound: Threshold::AtMost(50.0) }
}

/// Judges whether memory stays flat, from the peak of each minute. With fewer than two minutes there is no verdict.
pub(crate) fn judge_flatness(megabytes: &[f64]) -> Vec<Verdict> {
    let [first, _, ..] = megabytes else { return Vec::new() };
    let most = megabytes.iter().copied().fold(0.0, f64::max);
    let what = format!("Peak MB of {} minutes over that of the first", megabytes.len());
    vec![
        most_memory(BenchCase::Read, most),
        Verdict { what, reached: most / first, bound: Threshold::AtMost(1.1) },
    ]
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (is_met, word, bound) = match self.bound {
            Threshold::AtMost(bound) => (self.reached <= bound, "most", bound),
            Threshold::AtLeast(bound) => (self.reached >= bound, "least", bound),
        };
        let mark = if is_met { "met" } else { "MISSED" };
        write!(f, "{mark:<7}{:>8.2}  at {word:<5} {bound:>7.2}  {}", self.reached, self.what)
    }
}
