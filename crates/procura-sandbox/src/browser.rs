//! A customer at a browser, as far as the gateway's pages need one: cookies, forms and a passkey.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail};
use procura_rules::operation::{Batch, BatchItem};
use reqwest::{RequestBuilder, header};
use scraper::{ElementRef, Html, Selector};
use url::Url;

use crate::Sandbox;
use crate::authenticator::SoftwareAuthenticator;

const MAX_REDIRECTS: usize = 10;
/// The name of the checkboxes on a page that offers several requests.
const REQUEST: &str = "request";

/// One customer's browser. It keeps cookies, follows redirects and logs in at the bank when it is asked to.
#[derive(Clone)]
pub struct Browser {
    /// The customer that it picks at the bank's login.
    pub customer: String,
    /// The customer's passkey. The gateway does not know it until "Add a passkey" is pressed.
    pub passkey: SoftwareAuthenticator,
    /// Whether it skips the second factor at the login.
    pub password_only: bool,
    /// The HTTP client, which holds the cookies.
    pub http: reqwest::Client,
    /// The origins of the gateway and the bank. The browser stops at a redirect to any other.
    pub origins: [String; 2],
}

/// The page that the browser ended at.
#[derive(Clone, Debug)]
pub struct BrowserPage {
    /// The page's address, after any redirects.
    pub url: Url,
    /// The HTTP status of the last reply.
    pub status: u16,
    /// The page's source. It is empty if the browser stopped at a redirect to another site.
    pub html: String,
}

/// A form as it would be sent if one of its buttons were pressed.
#[derive(Clone, Debug)]
pub struct Form {
    /// The address that the form is posted to.
    pub action: Url,
    /// The names and values that would be sent, in order.
    pub fields: Vec<(String, String)>,
    /// The `data-` attributes of the form and its button, which the page's script would act on.
    pub data: BTreeMap<String, String>,
}

impl Browser {
    /// A browser with no cookies, for the customer with this id.
    pub fn new(sandbox: &Sandbox, customer: &str) -> Result<Self> {
        Ok(Self {
            customer: customer.to_owned(),
            passkey: SoftwareAuthenticator::new(&sandbox.url.parse()?)?,
            password_only: false,
            http: sandbox.http()?.cookie_store(true).build()?,
            origins: [sandbox.url.clone(), sandbox.bank_url.clone()],
        })
    }

    /// Opens an address, and logs in on the way if that is needed.
    pub async fn open(&self, url: &str) -> Result<BrowserPage> {
        self.navigate(self.http.get(url)).await
    }

    /// Presses the button with this label, and uses the passkey if its form asks for one.
    pub async fn press(&self, page: &BrowserPage, button: &str) -> Result<BrowserPage> {
        self.submit(&self.use_passkey(page.form(button)?)?).await
    }

    /// Signs the one request at `url`, and none of the others that its page offers.
    pub async fn approve(&self, url: &str) -> Result<BrowserPage> {
        let page = self.open_with_passkey(url).await?;
        self.submit(&self.use_passkey(page.approval_alone()?)?).await
    }

    /// Signs once for all of the agent's requests that the page at `url` has ticked.
    pub async fn approve_all(&self, url: &str) -> Result<BrowserPage> {
        self.press(&self.open_with_passkey(url).await?, "Approve").await
    }

    /// Opens an approval page, and adds a passkey if it asks for one.
    pub async fn open_with_passkey(&self, url: &str) -> Result<BrowserPage> {
        let page = self.open(url).await?;
        if page.form("Add a passkey").is_ok() { self.press(&page, "Add a passkey").await } else { Ok(page) }
    }

    /// Proves who they are at `url`, with the sandbox wallet's credential for `holder`.
    pub async fn prove(&self, url: &str, holder: &str) -> Result<BrowserPage> {
        let wallet = self.press(&self.open(url).await?, "Use the sandbox wallet").await?;
        self.press(&wallet, &format!("Share as {holder}")).await
    }

    /// Goes through an application at `url` as `holder`, up to the page on which they would sign.
    pub async fn fill_in_application(
        &self,
        url: &str,
        holder: &str,
        typed: &[(&str, &str)],
    ) -> Result<BrowserPage> {
        let mut details = self.prove(url, holder).await?.form("Read the terms")?;
        for (name, text) in typed {
            details.set(&format!("field_{name}"), text);
        }
        self.press(&self.submit(&details).await?, "Make a passkey").await
    }

    /// Adds the passkey's answer to a form that asks for one, as the page's script would.
    pub fn use_passkey(&self, mut form: Form) -> Result<Form> {
        let ticked = form.ticked()?;
        let challenge = &if ticked.is_empty() {
            form.data.get("challenge").cloned().unwrap_or_default()
        } else {
            Batch::new(ticked)?.challenge().to_string()
        };
        let answer = match form.data.get("passkey").map(String::as_str) {
            None => return Ok(form),
            Some("create") => serde_json::to_value(self.passkey.register(challenge)?)?,
            Some(_) => serde_json::to_value(self.passkey.assert(challenge)?)?,
        };
        form.fields.extend(serde_json::from_value::<BTreeMap<String, String>>(answer)?);
        Ok(form)
    }

    /// Posts a form as it stands, and follows the redirects.
    pub async fn submit(&self, form: &Form) -> Result<BrowserPage> {
        self.navigate(self.post(form)).await
    }

    /// Posts a form with a file in each of these fields, and follows the redirects.
    pub async fn submit_files(&self, form: &Form, files: &[(&str, &[u8])]) -> Result<BrowserPage> {
        let boundary = procura_formats::random::text::<16>();
        let texts = form.fields.iter().map(|(name, value)| (name.as_str(), "", value.as_bytes()));
        let files = files.iter().map(|(name, bytes)| (*name, "; filename=\"chosen\"", *bytes));
        let mut body = Vec::new();
        for (name, file_name, bytes) in texts.chain(files) {
            let head =
                format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"{file_name}\r\n\r\n");
            body.extend([head.as_bytes(), bytes, b"\r\n"].concat());
        }
        body.extend(format!("--{boundary}--\r\n").as_bytes());
        let request = self
            .http
            .post(form.action.clone())
            .header(header::ORIGIN, form.action.origin().ascii_serialization())
            .header(header::CONTENT_TYPE, format!("multipart/form-data; boundary=\"{boundary}\""));
        self.navigate(request.body(body)).await
    }

    fn post(&self, form: &Form) -> RequestBuilder {
        self.http
            .post(form.action.clone())
            .header(header::ORIGIN, form.action.origin().ascii_serialization())
            .form(&form.fields)
    }

    /// Sends a request, follows redirects and logs in. It stops short of any other site, such as the agent's.
    pub async fn navigate(&self, mut request: RequestBuilder) -> Result<BrowserPage> {
        for _ in 0..MAX_REDIRECTS {
            let response = request.send().await?;
            let url = response.url().clone();
            let status = response.status().as_u16();
            if let Some(location) = response.headers().get(header::LOCATION) {
                let url = url.join(location.to_str()?)?;
                if !self.origins.contains(&url.origin().ascii_serialization()) {
                    return Ok(BrowserPage { url, status, html: String::new() });
                }
                request = self.http.get(url);
                continue;
            }
            let page = BrowserPage { url, status, html: response.text().await? };
            let Ok(mut login) = page.form(&self.customer) else { return Ok(page) };
            login.fields.extend(self.password_only.then(|| ("password_only".to_owned(), "on".to_owned())));
            request = self.post(&login);
        }
        bail!("the browser was redirected too often")
    }
}

fn select<'a>(within: ElementRef<'a>, css: &str) -> Result<Vec<ElementRef<'a>>> {
    Ok(within.select(&Selector::parse(css).map_err(|error| anyhow!("{error}"))?).collect())
}

/// The controls whose values a form sends: those inside it, and those that name it in a `form` attribute.
fn controls_of<'a>(document: &'a Html, form: ElementRef<'a>) -> Result<Vec<ElementRef<'a>>> {
    let css = "input:not([type=checkbox]), input[checked]:not([disabled]), select";
    let mut controls = select(document.root_element(), css)?;
    controls.retain(|control| match control.attr("form") {
        Some(id) => form.attr("id") == Some(id),
        None => control.ancestors().any(|ancestor| ancestor.id() == form.id()),
    });
    Ok(controls)
}

fn text_of(element: ElementRef<'_>) -> String {
    element.text().flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
}

impl BrowserPage {
    /// What the page says, on one line.
    pub fn text(&self) -> String {
        text_of(Html::parse_document(&self.html).root_element())
    }

    /// A parameter of the address that the browser ended at.
    pub fn param(&self, name: &str) -> Option<String> {
        self.url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }

    /// The approval form, with the requests that have these ids ticked, and no others.
    pub fn approval_of(&self, ids: &[&str]) -> Result<Form> {
        let mut form = self.form("Approve")?;
        form.fields.retain(|(name, _)| name != REQUEST);
        let document = Html::parse_document(&self.html);
        for checkbox in select(document.root_element(), "input[name=request]")? {
            let value = checkbox.attr("value").unwrap_or_default();
            if value.split_once(':').is_some_and(|(id, _)| ids.contains(&id)) {
                form.fields.push((REQUEST.to_owned(), value.to_owned()));
            }
        }
        Ok(form)
    }

    /// The approval form, for the page's own request alone.
    pub fn approval_alone(&self) -> Result<Form> {
        self.approval_of(&[self.url.path().trim_start_matches("/approve/")])
    }

    /// The first form with a button that reads `label`.
    pub fn form(&self, label: &str) -> Result<Form> {
        let document = Html::parse_document(&self.html);
        for form in select(document.root_element(), "form")? {
            let Some(button) = select(form, "button")?.into_iter().find(|button| text_of(*button) == label)
            else {
                continue;
            };
            let mut fields = Vec::new();
            for control in controls_of(&document, form)?.into_iter().chain([button]) {
                let value = select(control, "option[selected]")?.pop().unwrap_or(control).attr("value");
                fields.extend(
                    control.attr("name").zip(value).map(|(name, value)| (name.to_owned(), value.to_owned())),
                );
            }
            let data =
                form.value().attrs().chain(button.value().attrs()).filter_map(|(name, value)| {
                    Some((name.strip_prefix("data-")?.to_owned(), value.to_owned()))
                });
            let action = self.url.join(form.attr("action").context("the form has no action")?)?;
            return Ok(Form { action, fields, data: data.collect() });
        }
        bail!("there is no button {label:?} on the page: {}", self.text())
    }
}

impl Form {
    /// The requests that are ticked, if this is a form that approves several.
    pub fn ticked(&self) -> Result<Vec<BatchItem>> {
        let values = self.fields.iter().filter(|(name, _)| name == REQUEST);
        values.map(|(_, value)| Ok(value.parse()?)).collect()
    }

    /// Gives a field this one value, in place of any that it had.
    pub fn set(&mut self, name: &str, value: &str) -> &mut Self {
        self.fields.retain(|(key, _)| key != name);
        self.fields.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Clears the checkboxes that have this value.
    pub fn untick(&mut self, value: &str) -> &mut Self {
        self.fields.retain(|(_, ticked)| ticked != value);
        self
    }
}
