//! The keys that sign a listener's OAUTHBEARER tokens, and the thread that keeps them current.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use crate::auth::sasl::{KeySet, SaslSettings, TokenRules};
use crate::secure::{Secret, http_get};

const KEY: &str = "sasl.oauthbearer.jwks.endpoint.url";
const MAX_BYTES: usize = 1 << 20;
/// Between a load and one that a token asks for, and between tries after a failure.
const PAUSE: Duration = Duration::from_secs(5);

/// The default has no keys, and no thread.
#[derive(Default)]
pub(crate) struct Jwks {
    state: Arc<Mutex<State>>,
    requests: Option<mpsc::SyncSender<()>>,
}

#[derive(Default)]
struct State {
    keys: Option<Arc<KeySet>>,
    /// When the last load ended, well or badly.
    tried_at: Option<Instant>,
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl State {
    fn is_stale(&self) -> bool {
        self.tried_at.is_none_or(|tried_at| tried_at.elapsed() >= PAUSE)
    }
}

impl Jwks {
    /// A bad file is an error. A provider that does not answer is not, since other logins work without it.
    pub(crate) fn start(settings: &SaslSettings) -> Result<Self, String> {
        let Some(TokenRules { keys_url, refresh, .. }) = settings.token_rules().cloned() else {
            return Ok(Self::default());
        };
        let Some(url) = keys_url else {
            let state = State { keys: Some(Arc::default()), tried_at: None };
            return Ok(Self { state: Arc::new(Mutex::new(state)), requests: None });
        };
        let mut state = State::default();
        if url.expose().starts_with("file:") {
            let keys = load(&url).map_err(|error| format!("{KEY}: {error}"))?;
            if keys.is_empty() {
                return Err(format!("{KEY}: {NO_KEYS}"));
            }
            state = State { keys: Some(Arc::new(keys)), tried_at: Some(Instant::now()) };
        }
        let (state, (requests, requested)) = (Arc::new(Mutex::new(state)), mpsc::sync_channel(1));
        let shared = state.clone();
        let main = move || keep_current(&url, refresh, &shared, &requested);
        let spawned = thread::Builder::new().name("jwks".to_owned()).spawn(main);
        spawned.map_err(|error| format!("cannot start the thread that reads {KEY}: {error}"))?;
        Ok(Self { state, requests: Some(requests) })
    }

    /// `None` until a load has succeeded.
    pub(crate) fn keys(&self) -> Option<Arc<KeySet>> {
        lock(&self.state).keys.clone()
    }

    /// Has the keys loaded again unless that was just done. True until that load has ended.
    pub(crate) fn refresh(&self) -> bool {
        let Some(requests) = self.requests.as_ref().filter(|_| lock(&self.state).is_stale()) else {
            return false;
        };
        // If there is no room, it has been asked for already.
        let _ = requests.try_send(());
        true
    }
}

const NO_KEYS: &str = "the key set has no signing key of the types RSA, P-256, P-384 and Ed25519";

fn load(url: &Secret) -> Result<KeySet, String> {
    let bytes = http_get(url.expose(), MAX_BYTES)?;
    KeySet::parse(&bytes).map_err(|error| format!("this is not a key set, since {error}"))
}

/// Ends with the `Jwks`.
fn keep_current(url: &Secret, refresh: Duration, state: &Mutex<State>, requested: &mpsc::Receiver<()>) {
    let (mut due, mut complaint) = (Instant::now(), None);
    loop {
        match requested.recv_timeout(due.saturating_duration_since(Instant::now())) {
            Err(RecvTimeoutError::Disconnected) => return,
            Ok(()) if !lock(state).is_stale() => continue,
            Ok(()) | Err(RecvTimeoutError::Timeout) => {}
        }
        let (keys, problem) = match load(url) {
            // An empty set is taken, since that is how a provider withdraws its last key.
            Ok(keys) if keys.is_empty() => (Some(keys), Some(NO_KEYS.to_owned())),
            Ok(keys) => (Some(keys), None),
            Err(error) => (None, Some(format!("{error}. Any keys that were read before stay in use"))),
        };
        due = Instant::now() + if problem.is_some() { PAUSE.min(refresh) } else { refresh };
        match &problem {
            _ if problem == complaint => {}
            Some(problem) => tracing::warn!("{KEY}: {problem}"),
            None => tracing::info!("{KEY}: the keys have been read"),
        }
        complaint = problem;
        let mut state = lock(state);
        state.keys = keys.map(Arc::new).or(state.keys.take());
        state.tried_at = Some(Instant::now());
    }
}
