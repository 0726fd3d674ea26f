//! The geometry of the charts, in the whole units of their SVG.

use procura_rules::money::{Currency, Money};
use procura_rules::text::day;
use procura_service::agents::ActivityCounts;
use procura_service::staff::views::{AgentRow, DailyActivity};

const FULL: i64 = 100;
const COLUMN: usize = 10;

/// One of the three things that are counted.
pub(super) struct Measure {
    pub(super) name: &'static str,
    pub(super) class: &'static str,
    of: fn(&ActivityCounts) -> i64,
    is_money: bool,
}

pub(super) const MEASURES: [Measure; 3] = [
    Measure { name: "Calls", class: "calls", of: |counts| counts.calls, is_money: false },
    Measure { name: "Refusals", class: "refusals", of: |counts| counts.refusals, is_money: false },
    Measure { name: "Paid", class: "paid", of: |counts| counts.paid, is_money: true },
];

/// One measure over the last 30 days, as a bar chart.
pub(super) struct Chart {
    pub(super) total: String,
    pub(super) peak: String,
    pub(super) bars: Vec<Bar>,
}

/// One bar of a chart.
pub(super) struct Bar {
    pub(super) x: usize,
    /// The bar's length, out of 100.
    pub(super) size: i64,
    pub(super) label: String,
}

/// A bar's length, out of 100. Any value above zero gets at least 1, so that it shows.
fn size(value: i64, most: i64) -> i64 {
    let scaled = i128::from(value) * i128::from(FULL) / i128::from(most.max(1));
    i64::try_from(scaled).unwrap_or(FULL).max(value.min(1))
}

impl Measure {
    fn show(&self, value: i64, currency: Currency) -> String {
        if self.is_money { Money::new(value, currency).to_string() } else { value.to_string() }
    }

    pub(super) fn by_day(&self, DailyActivity { currency, days }: &DailyActivity) -> Chart {
        let most = days.values().map(self.of).max().unwrap_or(0);
        let bars = (0..).step_by(COLUMN).zip(days).map(|(x, (date, counts))| {
            let value = (self.of)(counts);
            Bar {
                x,
                size: size(value, most),
                label: format!("{}: {}", day(*date), self.show(value, *currency)),
            }
        });
        let total = days.values().map(self.of).fold(0, i64::saturating_add);
        Chart { total: self.show(total, *currency), peak: self.show(most, *currency), bars: bars.collect() }
    }

    /// The bar of each of `rows`, against the largest.
    pub(super) fn by_agent(&self, rows: &[AgentRow], currency: Currency) -> Vec<Bar> {
        let values = || rows.iter().map(|row| (self.of)(&row.counts));
        let most = values().max().unwrap_or(0);
        values()
            .map(|value| Bar { x: 0, size: size(value, most), label: self.show(value, currency) })
            .collect()
    }
}

/// Each agent with its three bars.
pub(super) fn table<'a>(
    rows: &'a [AgentRow],
    currency: &Currency,
) -> Vec<(&'a AgentRow, Vec<(&'static str, Bar)>)> {
    let mut columns =
        MEASURES.each_ref().map(|measure| (measure.class, measure.by_agent(rows, *currency).into_iter()));
    rows.iter()
        .map(|row| {
            (row, columns.iter_mut().filter_map(|(class, bars)| Some((*class, bars.next()?))).collect())
        })
        .collect()
}
