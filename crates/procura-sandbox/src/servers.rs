//! Starting and stopping the sandbox: the bank on one port, and a gateway in front of it on another.

use std::io::Write;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use axum::routing::get;
use axum::{Json, Router};
use procura_formats::jose::SigningKey;
use procura_formats::log::{Cosigner, WitnessKey};
use procura_gateway::http::{self, Tls};
use procura_gateway::{BackOffice, Gateway, ReloadTrigger, witness};
use procura_service::clock::Clock;
use procura_service::config::Config;
use procura_service::log_watcher::{LogWatcher, WatchSettings};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::app::App;
use crate::assistant::Assistant;
use crate::bank::Bank;
use crate::login::{SandboxLogin, SandboxLoginConfig};
use crate::options::SandboxOptions;
use crate::wallet::Wallet;
use crate::{back_office, files, report, start_page};

/// A running bank, and the gateway nodes that have been started in front of it.
pub struct Sandbox {
    /// The gateway's origin.
    pub url: String,
    /// The origin of the bank's API, login, wallet and start page.
    pub bank_url: String,
    /// The origin of the gateway's back office.
    pub back_office_url: String,
    /// The bank itself, so that a test can inspect its ledger or make it fail.
    pub bank: Bank,
    /// The wallet that holds the customers' identity credentials.
    pub wallet: Wallet,
    /// The back office's API, with an administrator's token.
    pub(crate) staff: back_office::BackOfficeClient,
    options: SandboxOptions,
    /// The gateway's port and its back office's, until a gateway takes them.
    listeners: Option<(TcpListener, TcpListener)>,
    gateways: Servers,
    reload_triggers: Vec<ReloadTrigger>,
    bank_server: Servers,
}

/// Server tasks that are stopped together.
#[derive(Default)]
struct Servers {
    stop: CancellationToken,
    running: TaskTracker,
}

impl Servers {
    async fn stop(&self) {
        self.stop.cancel();
        self.running.close();
        self.running.wait().await;
    }
}

async fn bind(port: u16) -> Result<TcpListener> {
    let bound = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    bound.with_context(|| format!("cannot listen on port {port}; choose another with --port"))
}

fn tls(options: &SandboxOptions) -> Result<Option<Tls>> {
    let load = || Tls::load(&options.data.join(files::CERTIFICATE), &options.data.join(files::KEY));
    Ok(options.tls.then(load).transpose()?)
}

fn http(options: &SandboxOptions) -> Result<reqwest::ClientBuilder> {
    let root = || anyhow::Ok(reqwest::Certificate::from_pem(&std::fs::read(options.data.join(files::CA))?)?);
    let builder = reqwest::Client::builder().tls_certs_only(options.tls.then(root).transpose()?).no_proxy();
    Ok(builder.redirect(reqwest::redirect::Policy::none()).timeout(std::time::Duration::from_secs(30)))
}

impl Sandbox {
    /// Starts the bank, and one gateway in front of it.
    pub async fn start(options: SandboxOptions) -> Result<Self> {
        let mut sandbox = Self::start_bank(options).await?;
        sandbox.start_gateway().await?;
        Ok(sandbox)
    }

    /// Writes the directory and starts the bank. [`Self::start_gateway`] does the rest.
    pub async fn start_bank(options: SandboxOptions) -> Result<Self> {
        let file = options.data.join(files::BANK);
        Self::start_with(options, |api_key, clock| Bank::open(file, api_key, clock)).await
    }

    /// Does what [`Self::start_bank`] does, with a bank that the caller makes from the API key and the clock.
    pub async fn start_with(
        options: SandboxOptions,
        bank: impl FnOnce(String, Clock) -> Result<Bank>,
    ) -> Result<Self> {
        let after = |step: u16| match options.port {
            0 => Ok(0),
            port => port.checked_add(step).context("the bank and the back office need the next two ports"),
        };
        let listener = bind(options.port).await?;
        let bank_listener = bind(after(1)?).await?;
        let back_office = bind(after(2)?).await?;
        let ports = files::Ports {
            gateway: listener.local_addr()?.port(),
            back_office: back_office.local_addr()?.port(),
        };
        let origin = |port: u16| format!("{}://localhost:{port}", if options.tls { "https" } else { "http" });
        let url = origin(ports.gateway);
        let bank_url = origin(bank_listener.local_addr()?.port());
        let back_office_url = origin(ports.back_office);
        let secrets = files::write(&options, ports, &url, &bank_url)?;

        let clock = options.clock.clone();
        let bank = bank(secrets.api_key, clock.clone())?;
        let wallet = Wallet::open(&options.data, &bank_url, clock.clone())?;
        let login = SandboxLoginConfig {
            issuer: bank_url.clone(),
            client_id: files::CLIENT_ID.to_owned(),
            client_secret: secrets.client_secret,
            redirect_uri: format!("{url}/login/callback"),
            bank: bank.clone(),
            staff_redirect_uri: format!("{back_office_url}/login/callback"),
        };
        let client = http(&options)?.build()?;
        let office = |token| back_office::BackOfficeClient {
            http: client.clone(),
            url: back_office_url.clone(),
            token,
        };
        let app = App { back_office: office(secrets.app_token), key: secrets.app_key, bank: bank.clone() };
        let staff = office(secrets.staff_token);
        let assistant =
            Assistant::new(office(secrets.assistant_token), bank.clone(), &secrets.webhook_secret)?;
        let router = bank
            .router()
            .merge(SandboxLogin::new(login, clock)?.router())
            .merge(wallet.router())
            .merge(app.router())
            .merge(assistant.router())
            .merge(report::router(staff.clone()))
            .merge(start_page::router(&url, &back_office_url)?);
        let tls = tls(&options)?;
        let bank_server = Servers::default();
        bank_server.running.spawn(http::serve(bank_listener, router, tls, bank_server.stop.clone()));
        Ok(Self {
            url,
            bank_url,
            back_office_url,
            bank,
            wallet,
            staff,
            options,
            listeners: Some((listener, back_office)),
            gateways: Servers::default(),
            reload_triggers: Vec::new(),
            bank_server,
        })
    }

    /// Starts a node from the configuration as it stands, and says where it listens. The first is at
    /// [`Self::url`]; any further one takes a free port, and has no back office.
    pub async fn start_gateway(&mut self) -> Result<(Gateway, u16)> {
        let config = Config::load(&self.config_path())?;
        let (listener, back_office) = match self.listeners.take() {
            Some((listener, back_office)) => (listener, Some(BackOffice::new(&config, back_office)?)),
            None => (bind(0).await?, None),
        };
        let gateway = Gateway::start(config, self.options.clock.clone()).await?;
        let port = listener.local_addr()?.port();
        self.gateways.running.spawn(gateway.clone().serve(listener, back_office, self.gateways.stop.clone()));
        self.reload_triggers.push(gateway.reload_trigger());
        Ok((gateway, port))
    }

    /// Asks each node to read its files again.
    pub fn reload(&self) {
        self.reload_triggers.iter().for_each(ReloadTrigger::request);
    }

    /// Serves one JSON document over HTTPS, as an agent's own site would. `document` is given its URL.
    pub(crate) async fn host(&self, document: impl FnOnce(&str) -> Value) -> Result<String> {
        let listener = bind(0).await?;
        let tls = tls(&self.options)?.context("hosting needs a sandbox with TLS")?;
        let url = format!("https://localhost:{}/agent.json", listener.local_addr()?.port());
        let router = Router::new().route("/agent.json", get(Json(document(&url))));
        self.bank_server.running.spawn(http::serve(
            listener,
            router,
            Some(tls),
            self.bank_server.stop.clone(),
        ));
        Ok(url)
    }

    /// Starts a witness of the gateway's log, and lists it in the configuration. Call it before the gateway starts.
    pub async fn start_witness(&self) -> Result<WitnessKey> {
        let cosigner =
            Cosigner::new("witness.example", SigningKey::generate_ed25519()?).map_err(|why| anyhow!(why))?;
        let key = cosigner.public().clone();
        let watcher = LogWatcher::open(WatchSettings {
            url: self.url.parse()?,
            http: self.http()?.build()?,
            keys: None,
            file: self.options.data.join("witness.checkpoint"),
            cosigner: Some(cosigner),
            clock: self.options.clock.clone(),
        })?;
        let listener = bind(0).await?;
        let mut config = std::fs::OpenOptions::new().append(true).open(self.config_path())?;
        writeln!(
            config,
            "\n[witnesses.auditor]\nurl = \"http://{}\"\nkey = \"{key}\"",
            listener.local_addr()?
        )?;
        let router = witness::router(Arc::new(watcher));
        self.bank_server.running.spawn(http::serve(listener, router, None, self.bank_server.stop.clone()));
        Ok(key)
    }

    pub(crate) fn clock(&self) -> &Clock {
        &self.options.clock
    }

    /// Frees the gateway's ports, for a gateway in a process of its own. Returns the public port's listener, so that
    /// the caller can keep that port bound for longer.
    pub fn release_port(&mut self) -> Option<TcpListener> {
        self.listeners.take().map(|(public, _)| public)
    }

    /// The path of the `procura.toml` that the sandbox wrote.
    pub fn config_path(&self) -> PathBuf {
        self.options.data.join(files::CONFIG)
    }

    /// The path of the root certificate for the sandbox's HTTPS, if it uses HTTPS.
    pub fn ca_path(&self) -> Option<PathBuf> {
        self.options.tls.then(|| self.options.data.join(files::CA))
    }

    /// An HTTP client that trusts the sandbox, and follows no redirect by itself.
    pub fn http(&self) -> Result<reqwest::ClientBuilder> {
        http(&self.options)
    }

    /// Stops every server. The bank stops last, so that requests which the gateway has sent to it can finish.
    pub async fn stop(self) {
        self.gateways.stop().await;
        self.bank_server.stop().await;
    }
}
