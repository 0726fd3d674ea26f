//! The README's chart: CPU time for each call, as bars on one linear scale.

use std::collections::BTreeMap;

use crate::cases::{BenchCase, Measurements};

struct ChartBar {
    case: BenchCase,
    label: &'static str,
    colour: &'static str,
}

const BARS: [ChartBar; 4] = [
    ChartBar { case: BenchCase::Nginx, label: "nginx: no checks", colour: "#8c959f" },
    ChartBar { case: BenchCase::Read, label: "Procura: checked, recorded on disk", colour: "#0b5cad" },
    ChartBar {
        case: BenchCase::Session,
        label: "Procura: the same, and a signed session",
        colour: "#0b5cad",
    },
    ChartBar { case: BenchCase::FastMcp, label: "FastMCP: a JWT check, no record", colour: "#8c959f" },
];
const LONGEST_BAR: f64 = 330.0;

/// `None` unless all four were measured.
pub(crate) fn draw(figures: &BTreeMap<BenchCase, Measurements>) -> Option<String> {
    let most = BARS.iter().filter_map(|bar| Some(figures.get(&bar.case)?.cpu_micros)).fold(0.0, f64::max);
    let mut svg = r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 180" font-family="sans-serif" font-size="14" fill="#1f2328">
<rect width="720" height="180" rx="6" fill="#fff"/>
<text x="16" y="28" font-weight="bold">CPU time for one read. Shorter is better.</text>
"##
    .to_owned();
    for (row, ChartBar { case, label, colour }) in (0..).zip(BARS) {
        let micros = figures.get(&case)?.cpu_micros;
        let top = 46 + 32 * row;
        let width = LONGEST_BAR * micros / most;
        let line = top + 16;
        svg += &format!(
            r#"<text x="16" y="{line}">{label}</text><rect x="300" y="{top}" width="{width:.1}" height="22" fill="{colour}"/><text x="{:.1}" y="{line}">{micros:.0} µs</text>
"#,
            308.0 + width
        );
    }
    Some(svg + "</svg>\n")
}
