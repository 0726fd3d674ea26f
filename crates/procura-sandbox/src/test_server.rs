//! Serves a router on a free loopback port until the test ends.

use axum::Router;
use tokio::net::TcpListener;

/// Hands the server's origin to `router`, and returns it with a client that follows no redirect.
pub(crate) async fn serve(router: impl FnOnce(&str) -> Router) -> (String, reqwest::Client) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router(&origin)).into_future());
    let client = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    (origin, client.build().unwrap())
}
