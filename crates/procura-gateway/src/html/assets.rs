//! What a page loads: its style, the bank's logo, and the scripts for passkeys and wallets.

use axum::Router;
use axum::body::Bytes;
use axum::http::header;
use axum::routing::{MethodRouter, get};
use procura_service::config::Brand;

const STYLE: &str = include_str!("../../assets/style.css");
/// The query of each asset's URL, so that a page never runs another release's script out of the browser's cache.
pub(crate) const RELEASE: &str = concat!("?v=", env!("CARGO_PKG_VERSION"));
const SCRIPT: &str = "text/javascript; charset=utf-8";

/// `more_style` is for the pages of one listener alone.
pub(crate) fn routes<S: Clone + Send + Sync + 'static>(brand: &Brand, more_style: &str) -> Router<S> {
    let style = [STYLE, more_style, &brand.style()].concat();
    let script = |text: &str| asset(SCRIPT, text.replace("./browser.js", &format!("./browser.js{RELEASE}")));
    let router = Router::new()
        .route("/assets/style.css", asset("text/css; charset=utf-8", style))
        .route("/assets/browser.js", script(include_str!("../../assets/browser.js")))
        .route("/assets/passkey.js", script(include_str!("../../assets/passkey.js")))
        .route("/assets/wallet.js", script(include_str!("../../assets/wallet.js")));
    match brand.logo.clone() {
        Some((media_type, logo)) => router.route("/assets/logo", asset(media_type, logo)),
        None => router,
    }
}

fn asset<S: Clone + Send + Sync + 'static>(
    media_type: &'static str,
    content: impl Into<Bytes>,
) -> MethodRouter<S> {
    get(([(header::CONTENT_TYPE, media_type), (header::CACHE_CONTROL, "max-age=300")], content.into()))
}
