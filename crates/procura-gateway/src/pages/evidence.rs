//! The customer's own copy of the evidence on an operation.

use askama::Template;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use procura_rules::record::Who;

use super::approve::own_operation;
use super::{Problem, page};
use crate::config::Brand;
use crate::login::{Freshness, Posted};
use crate::office::{Identity, Part};
use crate::{Gateway, OfficeError, Wanted};

/// Offers the choice between a copy with no identity credential, and signing in again for the whole.
#[derive(Template)]
#[template(path = "evidence.html")]
struct IdentityChoice<'a> {
    bank: &'a Brand,
    form_token: &'a str,
    operation_path: &'a str,
    part: &'a str,
}

/// It is a POST because each package leaves a record.
pub(super) async fn download(
    State(gateway): State<Gateway>,
    Path(id): Path<String>,
    headers: HeaderMap,
    Posted { visit, form }: Posted,
) -> Result<Response, Problem> {
    let operation = own_operation(&gateway, &visit, &id).await?;
    let operation_path = operation.path();
    let wants_report = form.get("part") == Some("report");
    // An agent may know the password, and a credential in the clear is as good as a copy of a passport.
    let is_strong_login = gateway.login.passkeys.check_login(&visit.login, gateway.clock.now()).is_ok();
    let identity = match form.get("identity") {
        Some("sign_in") => return gateway.log_in(&headers, &operation_path, Freshness::Now).await,
        Some("without") => Identity::Withheld,
        _ if is_strong_login => Identity::Included,
        _ if operation.has_proof() => {
            return page(&IdentityChoice {
                bank: &gateway.brand,
                form_token: &visit.form_token,
                operation_path: &operation_path,
                part: if wants_report { "report" } else { "package" },
            });
        }
        _ => Identity::Withheld,
    };
    let allowed = gateway.rates.allow_export(visit.customer());
    let _place = allowed.map_err(|refusal| Problem::from(refusal).retry_at(&operation_path))?;
    let wanted = Wanted::Operations([operation.id().clone()].into());
    let package = gateway.export_with(&Who::Customer, wanted, identity).await?;
    if package.names_staff && !wants_report {
        let text = "Some older records in it name members of our staff, and it cannot be checked without them. \
                    You can download the report now, and we can send the evidence to whoever decides your dispute.";
        let problem = Problem::new(StatusCode::FORBIDDEN, "Please ask us for this evidence", text);
        return Err(problem.with_link(&operation_path, "Go back"));
    }
    let part = if wants_report { Part::Report } else { Part::Zip };
    Ok(package.download(part, &format!("-{}", operation.id())))
}

impl From<OfficeError> for Problem {
    fn from(error: OfficeError) -> Self {
        tracing::error!(%error, "a page failed");
        Self::unavailable()
    }
}
