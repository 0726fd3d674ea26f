//! The limit on wrong passwords and codes.

use procura_service::guesses::{GUESS_WINDOW, Guess};

use crate::fixture::{Deployment, TestNode};

async fn guess(node: &TestNode, subject: &str) -> Option<Guess> {
    node.serving.guesses.begin(&[subject]).await.unwrap()
}

#[tokio::test]
async fn wrong_guesses_count_across_nodes_until_the_window_ends() {
    let deployment = Deployment::new().await;
    let first = deployment.node().await;
    let second = deployment.node().await;
    for node in [&first, &second, &first, &second, &first] {
        assert!(guess(node, "ada").await.is_some());
    }
    assert!(guess(&first, "ada").await.is_none());
    assert!(guess(&second, "ada").await.is_none());
    assert!(guess(&second, "grace").await.is_some());

    deployment.advance(GUESS_WINDOW * 2);
    assert!(guess(&second, "ada").await.is_some());
}

#[tokio::test]
async fn a_right_guess_does_not_clear_the_wrong_ones() {
    let deployment = Deployment::new().await;
    let node = deployment.node().await;
    for _ in 0..4 {
        assert!(guess(&node, "ada").await.is_some());
    }
    let right = guess(&node, "ada").await.unwrap();
    node.serving.guesses.forgive(right).await.unwrap();

    assert!(guess(&node, "ada").await.is_some());
    assert!(guess(&node, "ada").await.is_none());
}
