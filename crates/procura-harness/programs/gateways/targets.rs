//! What the figures must show. Times drift between runs, so each target is a ratio within one.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use crate::cases::{BenchCase, CallKind, DISTANT, Measurements, VERY_DISTANT};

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
    /// The slowest of the reads on SQLite
    Tail,
    /// Mandate payments on PostgreSQL, against its reads
    PostgresPayment,
    /// Reads, refreshes and payments with PostgreSQL 2 ms away, against the same with no delay
    Distance,
    /// How often a lone read, refresh and payment wait for PostgreSQL
    RoundTrips,
    /// Reads and Disconnects while others pay, with PostgreSQL 2 ms away
    Contention,
    /// The same, with an HSM that takes 50 ms to sign for a payment
    SlowSigner,
    /// The bytes that a read takes on each store, before and after its retention
    Disk,
    /// One payment's package, in a grant with very many calls
    Package,
    /// Times with no target: pages, consent, backup and restore, beside that same grant
    Timings,
    /// Times with no target: applications and conversations, on SQLite and with PostgreSQL 2 ms away
    Newcomers,
    /// The time that a store of format 1 takes to migrate, on each database
    Migration,
}

#[derive(Clone, Copy)]
pub(crate) enum Threshold {
    AtMost(f64),
    AtLeast(f64),
    /// The figure is shown, and not judged.
    Unjudged,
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

impl Verdict {
    pub(crate) fn new(what: String, reached: f64, bound: Threshold) -> Self {
        Self { what, reached, bound }
    }

    pub(crate) fn figure(what: String, reached: f64) -> Self {
        Self { what, reached, bound: Threshold::Unjudged }
    }
}

impl BenchTarget {
    fn ratios(self) -> Vec<Ratio> {
        use BenchCase as Case;
        use Threshold::{AtLeast, AtMost, Unjudged};
        let cpu = |case, baseline, bound| Ratio { of: RatioOf::Cpu, case, baseline, bound };
        let rate = |case, baseline, bound| Ratio { of: RatioOf::Rate, case, baseline, bound };
        match self {
            Self::Read => vec![
                cpu(Case::Read, Case::Nginx, AtMost(5.0)),
                rate(Case::Read, Case::FastMcp, AtLeast(25.0)),
            ],
            Self::Session => vec![cpu(Case::Session, Case::Nginx, Unjudged)],
            Self::Refresh => vec![rate(Case::Refresh, Case::OidcProvider, Unjudged)],
            Self::Payment => vec![rate(Case::Payment, Case::Read, Unjudged)],
            Self::Postgres => vec![rate(Case::Postgres, Case::Read, AtLeast(0.5))],
            Self::Scale => vec![
                cpu(Case::LargeStore, Case::SmallStore, AtMost(1.2)),
                cpu(Case::LargeStorePage, Case::SmallStorePage, AtMost(1.2)),
            ],
            Self::OneGrant => vec![rate(Case::OneGrant, Case::Read, AtLeast(0.8))],
            Self::SlowDisk => vec![rate(Case::SlowDisk, Case::ManyConnections, AtLeast(0.7))],
            Self::PostgresPayment => vec![rate(Case::PostgresPayment, Case::Postgres, AtLeast(0.08))],
            Self::Distance => CallKind::ALL
                .map(|call| {
                    rate(Case::Relayed(call, DISTANT), Case::Relayed(call, Duration::ZERO), AtLeast(0.5))
                })
                .into(),
            _ => Vec::new(),
        }
    }

    /// The cases that it is judged from. A target with a module of its own has none.
    pub(crate) fn cases(self) -> Vec<BenchCase> {
        match self {
            Self::Latency => vec![BenchCase::UpstreamAlone, BenchCase::NginxAlone, BenchCase::ReadAlone],
            Self::Memory => vec![BenchCase::Read, BenchCase::ManyConnections],
            Self::Tail => vec![BenchCase::Read],
            Self::RoundTrips => CallKind::ALL
                .into_iter()
                .flat_map(|call| {
                    [Duration::ZERO, VERY_DISTANT].map(|delay| BenchCase::RelayedAlone(call, delay))
                })
                .collect(),
            _ => self.ratios().iter().flat_map(|ratio| [ratio.case, ratio.baseline]).collect(),
        }
    }

    pub(crate) fn judge(self, figures: &BTreeMap<BenchCase, Measurements>) -> Vec<Verdict> {
        let of = |case: BenchCase| figures.get(&case).copied().unwrap_or_default();
        let added = |case: BenchCase| {
            let micros = of(case).p50_micros - of(BenchCase::UpstreamAlone).p50_micros;
            Verdict::figure(format!("µs that \"{case}\" adds to the upstream's"), micros)
        };
        let ratio = |&Ratio { of: measure, case, baseline, bound }: &Ratio| {
            let (name, reached) = match measure {
                RatioOf::Cpu => ("CPU", of(case).cpu_micros / of(baseline).cpu_micros),
                RatioOf::Rate => ("Rate", of(case).calls_a_second / of(baseline).calls_a_second),
            };
            Verdict { what: format!("{name} of \"{case}\" over \"{baseline}\""), reached, bound }
        };
        // A count is whole. The relay's timer and a core that has gone idle add a little to each round trip.
        let round_trips = |call: CallKind, most: f64| {
            let [near, far] =
                [Duration::ZERO, VERY_DISTANT].map(|delay| of(BenchCase::RelayedAlone(call, delay)));
            let delay_micros = VERY_DISTANT.as_secs_f64() * 1e6;
            let median = (far.p50_micros - near.p50_micros) / delay_micros;
            // The fastest call is the least likely to have waited for one of the node's background jobs.
            let fastest = (far.fastest_micros - near.fastest_micros) / delay_micros;
            let what = format!(
                "Round trips of a lone \"{}\": median {median:.2}, fastest {fastest:.2}",
                call.name()
            );
            Verdict::new(what, median.round(), Threshold::AtMost(most))
        };
        match self {
            Self::Latency => vec![added(BenchCase::ReadAlone), added(BenchCase::NginxAlone)],
            Self::Tail => vec![Verdict {
                what: "p99.9 of \"Read\" over its median".to_owned(),
                reached: of(BenchCase::Read).p999_micros / of(BenchCase::Read).p50_micros,
                bound: Threshold::AtMost(5.0),
            }],
            Self::RoundTrips => vec![
                round_trips(CallKind::Read, 2.0),
                round_trips(CallKind::Refresh, 3.0),
                round_trips(CallKind::Payment, 10.0),
            ],
            Self::Memory => vec![most_memory(BenchCase::Read, of(BenchCase::Read).megabytes)],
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
            Threshold::Unjudged => return write!(f, "{:7}{:>8.2}{:20}{}", "", self.reached, "", self.what),
        };
        let mark = if is_met { "met" } else { "MISSED" };
        write!(f, "{mark:<7}{:>8.2}  at {word:<5} {bound:>7.2}  {}", self.reached, self.what)
    }
}
