//! What a configuration must get right beyond its syntax.

use std::num::NonZeroU32;

use procura_rules::limits::{Limits, LimitsPolicy};
use procura_rules::money::{Currency, Money};
use procura_rules::source::{Located, MistakeCollector};
use url::Url;

use super::file::{AmountsConfig, ConfigToml, LimitsConfig};
use super::forward_proxy::ProxySetting;
use super::service::CustomerToken;
use crate::urls::{has_credentials, is_secure};

/// Enough for a household's bills of one month, which the customer then signs together.
const DEFAULT_WAITING: u32 = 30;

/// Reports each URL in the configuration that is unsafe or cannot work.
pub(super) fn addresses(file: &ConfigToml, review: &mut MistakeCollector<'_>) {
    let public = &file.public_url;
    if !is_secure(public) {
        let fix = "Use https, with [tls] here or a proxy in front; or http://localhost to try it out";
        review.report(public, "public_url is neither HTTPS nor loopback", fix);
    } else if public.path() != "/" || !is_plain(public) {
        review.report(
            public,
            "public_url has more than a host and port",
            "Give the gateway a host of its own",
        );
    } else if public.domain().is_none() {
        review.report(public, "passkeys do not work at an IP address", "Use a host name, such as localhost");
    } else if file.tls.is_some() && public.scheme() == "http" {
        review.report(public, "[tls] is set, but public_url is http", "Use https, or remove [tls]");
    }

    for wallet in file.verifier.wallets.iter().filter(|wallet| !is_secure(&wallet.url)) {
        review.report(
            &wallet.url,
            "a request for the customer's ID would cross the network in the clear",
            "Use https",
        );
    }

    for webhooks in file.webhooks.iter().chain(file.conversations.iter().flat_map(|table| &table.webhook)) {
        if !is_plain(&webhooks.url) {
            let fix = "Leave them out. The receiver knows a webhook by its signature";
            review.report(&webhooks.url, "this URL has a query, a fragment or a password", fix);
        }
        encrypted(&webhooks.url, webhooks.allow_http, review);
    }

    for url in file.witnesses.values().map(|witness| &witness.url) {
        if !["http", "https"].contains(&url.scheme())
            || !is_plain(url)
            || url.path().ends_with("/add-checkpoint")
        {
            let fix = "Give the HTTP address that comes before /add-checkpoint, with no query or password";
            review.report(url, "this is not a witness's submission prefix", fix);
        }
    }

    let network = &file.network;
    if *network.proxy_checks_addresses && matches!(network.proxy, None | Some(ProxySetting::Direct)) {
        let fix = "Add `proxy` to [network], or remove this";
        review.report(&network.proxy_checks_addresses, "there is no proxy to check the addresses", fix);
    }

    file.services.values().for_each(|service| service.review(review));
}

/// Reports what cannot work with a credential that the bank's login hands over.
pub(super) fn customer_tokens(file: &ConfigToml, review: &mut MistakeCollector<'_>) {
    for source in file.services.values().filter_map(|service| service.customer_token.as_ref()) {
        if *file.sign_in.mediated && *source.get() != CustomerToken::Exchange {
            let fix = "Turn off `sign_in.mediated`, or use `customer_token = \"exchange\"`";
            review.report(
                source,
                "Mediated Sign-In passes the bank's login by, so it would get no token",
                fix,
            );
        }
        if matches!(source.get(), CustomerToken::Claim(claim) if file.login.records_claim(claim)) {
            let fix = "Have the login put the credential in a claim of its own";
            review.report(source, "this claim goes into records, so it cannot hold a credential", fix);
        }
    }
}

/// Reports a setting that the security profile forbids.
pub(super) fn security_profile(file: &ConfigToml, review: &mut MistakeCollector<'_>) {
    if *file.sign_in.mediated && !file.sign_in.profile.allows_passwords() {
        let fix = "Turn off `sign_in.mediated`, or remove `sign_in.profile`";
        review.report(&file.sign_in.mediated, "FAPI 2.0 lets no agent handle a customer's password", fix);
    }
}

pub(super) fn encrypted(url: &Located<Url>, allow_http: bool, review: &mut MistakeCollector<'_>) {
    if !(is_secure(url) || allow_http && url.scheme() == "http") {
        let fix = "Use https, or add `allow_http = true` if something else encrypts this link";
        review.report(url, "customers' data would cross the network in the clear", fix);
    }
}

pub(super) fn is_plain(url: &Url) -> bool {
    url.query().is_none() && url.fragment().is_none() && !has_credentials(url)
}

pub(super) fn limits(
    limits: &LimitsConfig,
    currency: Currency,
    review: &mut MistakeCollector<'_>,
) -> LimitsPolicy {
    let customer = amounts(&limits.customer, None, currency, review);
    LimitsPolicy {
        suggested: amounts(&limits.suggested, Some(customer), currency, review),
        customer,
        waiting: limits.waiting.map_or(DEFAULT_WAITING, NonZeroU32::get),
    }
}

fn amounts(
    amounts: &AmountsConfig,
    cap: Option<Limits>,
    currency: Currency,
    review: &mut MistakeCollector<'_>,
) -> Limits {
    let mut read = |text: &Located<String>, cap: Option<Money>| {
        let money = Money::typed(text, currency).unwrap_or_else(|error| {
            review.report(text, format!("this amount {error}"), "Write it like \"2000.00\"");
            Money::new(0, currency)
        });
        if cap.is_some_and(|cap| (1..money.minor_units()).contains(&cap.minor_units())) {
            review.report(
                text,
                "this suggestion is above the cap for a customer",
                "Lower it, or raise `limits.customer`",
            );
        }
        money
    };
    Limits {
        payment: read(&amounts.payment, cap.map(|cap| cap.payment)),
        day: read(&amounts.day, cap.map(|cap| cap.day)),
        month: read(&amounts.month, cap.map(|cap| cap.month)),
    }
}
