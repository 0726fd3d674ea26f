//! Counting what is under way. A rate alone would let requests pile up behind a slow bank or a slow site.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Mutex, PoisonError};

use procura_rules::{Code, Refusal};

/// Zero sets no limit.
pub(super) struct AtOnce<K> {
    most: u32,
    whose: &'static str,
    counts: Mutex<HashMap<K, u32>>,
}

pub(super) struct Place<'a, K: Eq + Hash>(Option<(&'a AtOnce<K>, K)>);

impl<K: Clone + Eq + Hash> AtOnce<K> {
    pub(super) fn new(most: u32, whose: &'static str) -> Self {
        Self { most, whose, counts: Mutex::default() }
    }

    pub(super) fn enter(&self, key: &K) -> Result<Place<'_, K>, Refusal> {
        let Self { most, whose, counts } = self;
        if *most == 0 {
            return Ok(Place(None));
        }
        let mut counts = counts.lock().unwrap_or_else(PoisonError::into_inner);
        let count = counts.entry(key.clone()).or_default();
        if count == most {
            let text =
                format!("This is over the limit of {most} requests {whose} at once. Wait for their answers.");
            return Err(Refusal::new(Code::RateLimited, text).retry_after(1));
        }
        *count += 1;
        Ok(Place(Some((self, key.clone()))))
    }
}

impl<K: Eq + Hash> Drop for Place<'_, K> {
    fn drop(&mut self) {
        let Some((at_once, key)) = &self.0 else { return };
        let mut counts = at_once.counts.lock().unwrap_or_else(PoisonError::into_inner);
        match counts.get_mut(key) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(counts.remove(key)),
        }
    }
}

/// Held while a request is under way.
#[derive(Default)]
pub struct Places<'a> {
    held: Option<Box<dyn Send + Sync + 'a>>,
}

impl<'a> Places<'a> {
    pub fn holds_any(&self) -> bool {
        self.held.is_some()
    }

    pub(super) fn of(held: impl Send + Sync + 'a) -> Self {
        Self { held: Some(Box::new(held)) }
    }
}
