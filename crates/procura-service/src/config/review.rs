//! What a configuration must get right beyond its syntax.

use std::num::NonZeroU32;

use procura_rules::limits::{Limits, LimitsPolicy};
use procura_rules::money::{Currency, Money};
use procura_rules::source::{Located, MistakeCollector};
use url::Url;

use super::file::{AmountsConfig, ConfigToml, CustomerLoginConfig, LimitsConfig};
use crate::urls::{has_credentials, is_secure};

const DEFAULT_WAITING: u32 = 10;
/// Claims that a provider may give to another person later (OpenID Connect Core 5.7), and that no bank can promise
/// otherwise of, since mail hosts and carriers give them out.
const CONTACT_CLAIMS: [&str; 7] = ["email", "emails", "mail", "phone_number", "phone", "mobile", "msisdn"];
/// Claims that usually hold a name which its owner chose and can give up. At some banks it is the customer number.
const NAME_CLAIMS: [&str; 7] =
    ["preferred_username", "username", "cognito:username", "nickname", "name", "upn", "unique_name"];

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

    let login = &file.login;
    if !Url::parse(&login.issuer).is_ok_and(|url| is_secure(&url) && is_plain(&url)) {
        review.report(
            &login.issuer,
            "the issuer is not an HTTPS URL",
            "Copy `issuer` from the provider's discovery document",
        );
    }
    if login.passkey_acr.iter().all(|acr| acr.trim().is_empty()) {
        let fix = "List the `acr` values that your provider gives a multi-factor login";
        review.report(&login.passkey_acr, "no login could ever add a passkey", fix);
    }

    for wallet in file.verifier.wallets.iter().filter(|wallet| !is_secure(&wallet.url)) {
        review.report(
            &wallet.url,
            "a request for the customer's ID would cross the network in the clear",
            "Use https",
        );
    }

    if let Some(webhooks) = &file.webhooks {
        if !is_plain(&webhooks.url) {
            let fix = "Leave them out. The receiver knows a webhook by its signature";
            review.report(&webhooks.url, "this URL has a query, a fragment or a password", fix);
        }
        encrypted(&webhooks.url, webhooks.allow_http, review);
    }

    file.services.values().for_each(|service| service.review(review));
}

/// Reports a `customer_claim` whose value can pass to another person. They would inherit the last holder's agents,
/// passkeys and history, and those agents would reach their accounts before any login showed the change.
pub(super) fn customer_claim(login: &CustomerLoginConfig, review: &mut MistakeCollector<'_>) {
    let Some(claim) = &login.customer_claim else { return };
    let is_among = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(claim));
    let problem =
        "this claim can pass to another person, who would inherit the customer's agents and passkeys";
    let fix = "Write `customer_claim = \"sub\"`, or name a claim that holds your own customer number, and have the \
               catalog's requests take that as `{customer.id}`. Customers then connect their agents anew";
    if is_among(&CONTACT_CLAIMS) {
        review.report(claim, problem, fix);
    } else if is_among(&NAME_CLAIMS) && !login.customer_ids_never_reused {
        let fix =
            format!("{fix}. If yours never can, add `customer_ids_never_reused = true` to [login] instead");
        review.report(claim, problem, fix);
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
