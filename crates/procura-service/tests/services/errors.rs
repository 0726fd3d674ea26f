//! What an administrator reads when Procura itself fails.

use procura_evidence::KeyPurpose;
use procura_rules::Code;
use procura_service::error::{ServiceError, fail_closed};
use procura_store::StoreError;

#[test]
fn a_message_begins_with_its_code_and_an_agent_is_told_none_of_it() {
    for (error, code) in [
        (ServiceError::Store(StoreError::Stale), "decision_stale"),
        (ServiceError::Signing { purpose: KeyPurpose::Log, cause: "no token".to_owned() }, "signing_failed"),
        (ServiceError::RowMissing { id: "op_1".to_owned() }, "row_missing"),
        (ServiceError::TaskFailed { id: "op_1".to_owned() }, "task_failed"),
    ] {
        assert!(error.to_string().starts_with(&format!("{code}: ")), "{error}");
        let refusal = fail_closed(error);
        assert_eq!(refusal.code(), Code::Unavailable);
        assert!(!refusal.description().contains(code));
    }
}
