//! The constraint on which items may be bought (Constraints, section 4.2).

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use super::{AllowlistEntry, Item};

/// One line of a `line_items` constraint: which items may be bought, and how many.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AllowedLineItem {
    /// The line's id within the constraint.
    pub id: String,
    /// An empty list allows any item. A list whose entries are all withheld allows none.
    pub acceptable_items: Vec<AllowlistEntry<Item>>,
    /// The most that may be bought under this line.
    pub quantity: NonZeroU32,
}

/// Whether a purchase may leave some of the allowed lines out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MatchMode {
    /// Any of the lines may be bought.
    #[default]
    Minimum,
    /// Something must be bought under every line.
    Exact,
}

/// An entry of a final checkout mandate's `line_items`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PurchasedItem {
    /// The item's id. The example in Format, section 11.2, calls it `sku`.
    #[serde(alias = "sku")]
    pub id: String,
    /// How many are bought.
    pub quantity: u32,
}

impl AllowedLineItem {
    fn lists(&self, id: &str) -> bool {
        self.acceptable_items.iter().filter_map(AllowlistEntry::shown).any(|item| item.id == id)
    }

    fn allows_any(&self) -> bool {
        self.acceptable_items.is_empty()
    }
}

pub(super) fn allow(
    entries: &[AllowlistEntry<AllowedLineItem>],
    mode: MatchMode,
    bought: &[PurchasedItem],
) -> bool {
    let lines: Vec<&AllowedLineItem> = entries.iter().filter_map(AllowlistEntry::shown).collect();
    let mut cart = BTreeMap::<&str, u64>::new();
    for item in bought.iter().filter(|item| item.quantity > 0) {
        *cart.entry(&item.id).or_default() += u64::from(item.quantity);
    }
    let room = |counts: &dyn Fn(&AllowedLineItem) -> bool| -> u64 {
        lines.iter().filter(|line| counts(line)).map(|line| u64::from(line.quantity.get())).sum()
    };
    let room_for = |id: &str| match room(&|line| line.lists(id)) {
        0 => room(&AllowedLineItem::allows_any),
        listed => listed,
    };
    let is_filled = |entry: &AllowlistEntry<AllowedLineItem>| {
        entry.shown().is_some_and(|line| line.allows_any() || cart.keys().any(|id| line.lists(id)))
    };
    !cart.is_empty()
        && lines.iter().all(|line| !line.id.is_empty())
        && cart.iter().all(|(id, quantity)| *quantity <= room_for(id))
        && cart.values().sum::<u64>() <= room(&|_| true)
        && (mode == MatchMode::Minimum || entries.iter().all(is_filled))
}
