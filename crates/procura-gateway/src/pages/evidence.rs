//! The customer's own copy of the evidence on an operation.

use askama::Template;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use procura_rules::record::Initiator;
use procura_service::config::Brand;
use procura_service::packages::{IdentityDisclosure, PackageScope};

use super::approve::own_operation;
use crate::html::download::{PackagePart, as_attachment};
use crate::html::error_page::ErrorPage;
use crate::html::page;
use crate::login::{CustomerForm, Freshness, log_in};
use crate::state::Gateway;

/// Offers the choice between a copy with no identity credential, and signing in again for the whole.
#[derive(Template)]
#[template(path = "evidence.html")]
struct IdentityChoice<'a> {
    bank: &'a Brand,
    form_token: &'a str,
    operation_path: &'a str,
    part: &'a str,
}

/// Makes the package for one operation. This is a POST because each package leaves a record.
pub(super) async fn download(
    State(gateway): State<Gateway>,
    Path(id): Path<String>,
    headers: HeaderMap,
    CustomerForm { session, form }: CustomerForm,
) -> Result<Response, ErrorPage> {
    let operation = own_operation(&gateway, &session, &id).await?;
    let operation_path = operation.path();
    let wants_report = form.get("part") == Some("report");
    // An agent may know the password, and a credential in the clear is as good as a copy of a passport.
    let is_strong_login =
        gateway.services.customer_keys.policy.check_login(&session.login, gateway.now()).is_ok();
    let identity = match form.get("identity") {
        Some("sign_in") => return log_in(&gateway, &headers, &operation_path, Freshness::Now).await,
        Some("without") => IdentityDisclosure::Withheld,
        _ if is_strong_login => IdentityDisclosure::Included,
        _ if operation.has_proof() => {
            return page(&IdentityChoice {
                bank: gateway.brand(),
                form_token: &session.form_token,
                operation_path: &operation_path,
                part: if wants_report { "report" } else { "package" },
            });
        }
        _ => IdentityDisclosure::Withheld,
    };
    let allowed = gateway.node.rates.allow_export(session.customer());
    let _slot = allowed.map_err(|refusal| ErrorPage::from(refusal).retry_at(&operation_path))?;
    let scope = PackageScope::Operations([operation.id().clone()].into());
    let package = gateway.services.packages.export_with(&Initiator::Customer, scope, identity).await?;
    if package.names_staff && !wants_report {
        let text = "Some older records in it name members of our staff, and it cannot be checked without them. \
                    You can download the report now, and we can send the evidence to whoever decides your dispute.";
        let problem = ErrorPage::new(StatusCode::FORBIDDEN, "Please ask us for this evidence", text);
        return Err(problem.with_link(&operation_path, "Go back"));
    }
    let part = if wants_report { PackagePart::Report } else { PackagePart::Zip };
    Ok(as_attachment(package, part, &format!("-{}", operation.id())))
}
