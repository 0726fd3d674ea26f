//! Customers' browser sessions.

use jiff::SignedDuration;
use procura_rules::passkey::LoginRefusal;
use procura_service::oauth::ConsentOutcome;
use procura_service::sessions::SESSION_LIFE;

use crate::fixture::{Deployment, customer};

#[tokio::test]
async fn a_session_ends_by_itself() {
    let deployment = Deployment::new().await;
    let node = deployment.node().await;
    let cookie = node.log_in(deployment.clock().now()).await.unwrap();
    let second = SignedDuration::from_secs(1);

    deployment.advance(SESSION_LIFE - second);
    assert_eq!(*node.find_session(&cookie).await.unwrap().customer(), customer());
    deployment.advance(second * 2);
    assert!(node.find_session(&cookie).await.is_none());
}

#[tokio::test]
async fn a_lost_phone_is_signed_out_and_its_login_does_not_count_again() {
    let deployment = Deployment::new().await;
    let first = deployment.node().await;
    let second = deployment.node().await;
    let phone_login = deployment.clock().now();
    let phone = first.log_in(phone_login).await.unwrap();
    assert!(first.find_session(&phone).await.is_some());

    let laptop = second.new_session().await;
    second.shared.customer_keys.report_lost_phone(&laptop.login).await.unwrap();
    assert!(first.find_session(&phone).await.is_none());

    deployment.advance(SignedDuration::from_mins(1));
    assert!(matches!(first.log_in(phone_login).await, Err(LoginRefusal::Revoked { .. })));
    assert!(first.log_in(deployment.clock().now()).await.is_ok());
}

#[tokio::test]
async fn a_consent_from_a_session_that_has_just_ended_makes_no_grant() {
    let deployment = Deployment::new().await;
    let node = deployment.node().await;
    let request = node.authorization_request(&node.register().await).await;
    let session = node.new_session().await;
    node.shared.customer_keys.report_lost_phone(&session.login).await.unwrap();

    assert!(matches!(node.allow(&request, &session).await, ConsentOutcome::NoLongerOpen));
    assert!(node.shared.grants.open(&customer()).await.unwrap().is_empty());
}
