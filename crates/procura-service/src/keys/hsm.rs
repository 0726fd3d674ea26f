//! Keys in a hardware security module, through PKCS#11.

use std::collections::HashMap;
use std::num::NonZeroU8;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use cryptoki::context::{CInitializeArgs, CInitializeFlags, Pkcs11};
use cryptoki::error::{Error, RvError};
use cryptoki::mechanism::Mechanism;
use cryptoki::mechanism::eddsa::{EddsaParams, EddsaSignatureScheme};
use cryptoki::object::{Attribute, AttributeType, ObjectClass, ObjectHandle};
use cryptoki::session::{Session, UserType};
use cryptoki::slot::Slot;
use procura_formats::Digest;
use procura_formats::jose::{Algorithm, PublicKey};
use secrecy::SecretString;

use super::workers::Workers;
use crate::config::{Config, HsmConfig};

const DEFAULT_SESSIONS: u8 = 4;
/// A signature may be made under the store's lock, for which others wait five seconds.
const SIGN_WITHIN: Duration = Duration::from_secs(3);
const MANAGE_WITHIN: Duration = Duration::from_secs(60);

/// The curves' object identifiers, in DER (RFC 5480, section 2.1.1.1; RFC 8410, section 3).
const P256: &[u8] = &[0x06, 0x08, 0x2A, 0x86, 0x48, 0xCE, 0x3D, 0x03, 0x01, 0x07];
const ED25519: &[u8] = &[0x06, 0x03, 0x2B, 0x65, 0x70];

/// A result whose error is a cause for the node's log.
type Result<T> = std::result::Result<T, String>;

/// A hardware security module. Each worker thread uses one session at a time, which bounds the number of sessions.
#[derive(Debug)]
pub(super) struct Hsm {
    token: Arc<HsmToken>,
    sessions: u8,
    workers: OnceLock<Workers>,
}

/// The PKCS#11 token that holds the keys, and how to log in to it.
#[derive(Debug)]
struct HsmToken {
    module: PathBuf,
    label: String,
    /// The PIN, or why there is none to try.
    pin: Mutex<Result<SecretString>>,
    library_handle: Mutex<Option<Arc<LoadedLibrary>>>,
}

/// The vendor's PKCS#11 library with its idle sessions, from its initialisation until something fails.
#[derive(Debug)]
struct LoadedLibrary {
    library: Pkcs11,
    idle: Mutex<Vec<HsmSession>>,
}

/// A session that is logged in to the token.
#[derive(Debug)]
struct HsmSession {
    session: Session,
    /// The private keys that it has found, by id.
    found: HashMap<String, ObjectHandle>,
}

/// A signature in the encoding that JWS uses, which is also that of PKCS#11.
pub(super) fn sign(
    hsm: Option<&Arc<Hsm>>,
    id: &str,
    algorithm: Algorithm,
    message: &[u8],
) -> Result<Vec<u8>> {
    let hsm = hsm.ok_or("this key is in an HSM, and the configuration has no [hsm]")?;
    let id = id.to_owned();
    let is_edwards = algorithm == Algorithm::EdDSA;
    let input = if is_edwards { message.to_vec() } else { Digest::of(message).as_bytes().to_vec() };
    let sign = move |open: &mut HsmSession| {
        let pure = Mechanism::Eddsa(EddsaParams::new(EddsaSignatureScheme::Pure));
        let key = open.private_key(&id)?;
        open.session.sign(if is_edwards { &pure } else { &Mechanism::Ecdsa }, key, &input).map_err(failed)
    };
    // A session that lay idle may have died with an earlier connection.
    hsm.run(SIGN_WITHIN, move |token| token.in_session(&sign).or_else(|_| token.in_session(&sign)))
}

impl Hsm {
    pub(super) fn new(config: &Config, table: &HsmConfig) -> Self {
        let token = HsmToken {
            module: config.path(&table.module),
            label: table.token.clone(),
            // A missing PIN is no error yet, since a command that only reads public keys needs none.
            pin: Mutex::new(config.secret(&table.pin).map_err(|error| error.to_string())),
            library_handle: Mutex::default(),
        };
        let sessions = table.sessions.map_or(DEFAULT_SESSIONS, NonZeroU8::get);
        Self { token: Arc::new(token), sessions, workers: OnceLock::new() }
    }

    /// Makes a key that can sign, and can never leave the token.
    pub(super) fn generate(&self, id: &str, label: String, algorithm: Algorithm) -> Result<PublicKey> {
        let id = id.as_bytes().to_vec();
        let generate = move |open: &mut HsmSession| {
            let (mechanism, curve, length) = match algorithm {
                Algorithm::EdDSA => (Mechanism::EccEdwardsKeyPairGen, ED25519, 32),
                _ => (Mechanism::EccKeyPairGen, P256, 65),
            };
            let both = [Attribute::Token(true), Attribute::Id(id), Attribute::Label(label.into_bytes())];
            let public = [Attribute::Verify(true), Attribute::EcParams(curve.to_vec())];
            let private = [
                Attribute::Private(true),
                Attribute::Sensitive(true),
                Attribute::Extractable(false),
                Attribute::Sign(true),
                Attribute::Decrypt(false),
                Attribute::Unwrap(false),
                Attribute::Derive(false),
            ];
            let [public, private] =
                [public.as_slice(), private.as_slice()].map(|own| [both.as_slice(), own].concat());
            let (public, _) =
                open.session.generate_key_pair(&mechanism, &public, &private).map_err(failed)?;
            let attributes =
                open.session.get_attributes(public, &[AttributeType::EcPoint]).map_err(failed)?;
            // Some tokens put the header of an OCTET STRING before the point, and some do not.
            let point = match attributes.as_slice() {
                [Attribute::EcPoint(point)] => point.rchunks(length).next().unwrap_or_default(),
                _ => &[],
            };
            let key = match algorithm {
                Algorithm::EdDSA => PublicKey::ed25519(point),
                _ => PublicKey::from_point("P-256", point),
            };
            key.map_err(|error| format!("the HSM's new key is unusable: {error}"))
        };
        self.run(MANAGE_WITHIN, move |token| token.in_session(generate))
    }

    pub(super) fn destroy(&self, id: &str) -> Result<()> {
        let template = [Attribute::Id(id.as_bytes().to_vec())];
        let destroy = move |open: &mut HsmSession| {
            let halves = open.session.find_objects(&template).map_err(failed)?;
            halves.into_iter().try_for_each(|half| open.session.destroy_object(half)).map_err(failed)
        };
        self.run(MANAGE_WITHIN, move |token| token.in_session(destroy))
    }

    fn run<T: Send + 'static>(
        &self,
        timeout: Duration,
        work: impl FnOnce(&HsmToken) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let token = Arc::clone(&self.token);
        let workers = self.workers.get_or_init(|| Workers::start(self.sessions));
        workers.run(timeout, move || work(&token)).ok_or("the HSM does not answer in time")?
    }
}

impl HsmToken {
    fn in_session<T>(&self, work: impl FnOnce(&mut HsmSession) -> Result<T>) -> Result<T> {
        let library_handle = self.library_handle()?;
        let idle = lock(&library_handle.idle).pop();
        let outcome = idle
            .map_or_else(|| self.log_in(&library_handle.library), Ok)
            .and_then(|mut open| work(&mut open).inspect(|_| lock(&library_handle.idle).push(open)));
        if outcome.is_err() {
            // Many libraries see that a token is back only once they start anew, which must wait for their last user.
            lock(&library_handle.idle).clear();
            drop(library_handle);
            let mut shared = lock(&self.library_handle);
            drop(shared.take_if(|library_handle| Arc::strong_count(library_handle) == 1));
        }
        outcome
    }

    fn library_handle(&self) -> Result<Arc<LoadedLibrary>> {
        let mut library_handle = lock(&self.library_handle);
        if let Some(library_handle) = library_handle.as_ref() {
            return Ok(Arc::clone(library_handle));
        }
        let library = Pkcs11::new(&self.module)
            .map_err(|error| format!("hsm.module, {}, cannot be loaded: {error}", self.module.display()))?;
        match library.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK)) {
            Ok(()) | Err(Error::Pkcs11(RvError::CryptokiAlreadyInitialized, _)) => {}
            Err(error) => return Err(failed(error)),
        }
        Ok(Arc::clone(library_handle.insert(Arc::new(LoadedLibrary { library, idle: Mutex::default() }))))
    }

    fn log_in(&self, library: &Pkcs11) -> Result<HsmSession> {
        let mut pin = lock(&self.pin);
        let secret = pin.as_ref().map_err(String::clone)?;
        let session = library.open_rw_session(self.slot(library)?).map_err(failed)?;
        match session.login(UserType::User, Some(secret)) {
            Ok(()) | Err(Error::Pkcs11(RvError::UserAlreadyLoggedIn, _)) => {
                Ok(HsmSession { session, found: HashMap::new() })
            }
            // A few more tries would lock the token for every node.
            Err(Error::Pkcs11(RvError::PinIncorrect | RvError::PinInvalid | RvError::PinLenRange, _)) => {
                let refused = "the HSM refused hsm.pin, which is not tried again until the next start";
                *pin = Err(refused.to_owned());
                Err(refused.to_owned())
            }
            Err(error) => Err(failed(error)),
        }
    }

    fn slot(&self, library: &Pkcs11) -> Result<Slot> {
        let mut slots = library.get_slots_with_token().map_err(failed)?;
        slots.retain(|slot| library.get_token_info(*slot).is_ok_and(|token| token.label() == self.label));
        match slots.as_slice() {
            [slot] => Ok(*slot),
            _ => Err(format!(
                "the HSM has {} tokens labelled {:?}, and hsm.token must name one",
                slots.len(),
                self.label
            )),
        }
    }
}

impl HsmSession {
    fn private_key(&mut self, id: &str) -> Result<ObjectHandle> {
        if let Some(key) = self.found.get(id) {
            return Ok(*key);
        }
        let template = [Attribute::Class(ObjectClass::PRIVATE_KEY), Attribute::Id(id.as_bytes().to_vec())];
        let key = self
            .session
            .find_objects(&template)
            .map_err(failed)?
            .pop()
            .ok_or("the HSM's token has no such key")?;
        self.found.insert(id.to_owned(), key);
        Ok(key)
    }
}

impl Drop for LoadedLibrary {
    fn drop(&mut self) {
        lock(&self.idle).clear();
        drop(self.library.clone().finalize());
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn failed(error: Error) -> String {
    match error {
        Error::Pkcs11(code, function) => format!("the HSM answered {function:?} with {code:?}"),
        error => format!("the HSM failed: {error}"),
    }
}
