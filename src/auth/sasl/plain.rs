//! PLAIN (RFC 4616), against the JAAS line and then against the stored users.

use subtle::ConstantTimeEq;

use super::scram::decoy;
use super::{Failure, Lookup, MAX_MESSAGE_BYTES, Next, Progress, SaslSettings, check_acting_as};
use crate::auth::Principal;
use crate::auth::users::Credential;
use crate::secure::scram::Hash;
use crate::secure::{Mechanism, Secret};

/// A password that has to be hashed to be judged.
pub(crate) struct PasswordCheck {
    user: String,
    password: Secret,
    stored: Option<(Hash, Credential)>,
    is_listed: bool,
}

pub(super) fn step(settings: &SaslSettings, lookup: Lookup, text: &str) -> Result<Next, Failure> {
    let [wanted, user, password] = Vec::from_iter(text.split('\0'))[..] else {
        return Err(Failure::open("the message is not one of PLAIN"));
    };
    let check = PasswordCheck::unless_listed(settings, lookup, user, password)?;
    check_acting_as(wanted, user)?;
    Ok(check.map_or_else(|| Next::Reply(Progress::done(Principal::user(user))), Next::Hash))
}

/// The time that this takes shows neither where they differ nor whether their lengths do.
fn is_same(password: &str, given: &str) -> bool {
    let [one, other] = [password, given].map(|text| Hash::Sha256.hmac(&[], text.as_bytes()));
    one.ct_eq(&other).into()
}

impl PasswordCheck {
    /// None if the JAAS line has this user with this password, which settles it.
    pub(crate) fn unless_listed(
        settings: &SaslSettings,
        lookup: Lookup,
        user: &str,
        password: &str,
    ) -> Result<Option<Self>, Failure> {
        if user.is_empty() || password.is_empty() {
            return Err(Failure::open("the user's name or the password is empty"));
        }
        if user.len() + password.len() > MAX_MESSAGE_BYTES {
            return Err(Failure::open(format!("the login has more than {MAX_MESSAGE_BYTES} bytes")));
        }
        // HMAC pads its key with zeros, so they would make another spelling of a password.
        if user.contains('\0') || password.contains('\0') {
            return Err(Failure::open("the user's name or the password has a zero byte"));
        }
        let listed = settings.jaas(Mechanism::Plain).and_then(|jaas| jaas.get(&format!("user_{user}")));
        if listed.is_some_and(|listed| is_same(listed, password)) {
            return Ok(None);
        }
        let stored =
            [Hash::Sha256, Hash::Sha512].into_iter().find_map(|hash| Some((hash, lookup(user, hash)?)));
        let (user, password) = (user.to_owned(), Secret::new(password));
        Ok(Some(Self { user, password, stored, is_listed: listed.is_some() }))
    }

    /// Takes milliseconds, for an unknown user too.
    pub(crate) fn run(self) -> Result<Progress, Failure> {
        let is_stored = self.stored.is_some();
        let (hash, credential) =
            self.stored.unwrap_or_else(|| (Hash::Sha256, decoy(Hash::Sha256, &self.user)));
        let password = self.password.expose().as_bytes();
        let salted = hash.salted_password(password, &credential.salt, credential.iterations);
        if bool::from(hash.stored_key(&salted).ct_eq(&credential.stored_key)) && is_stored {
            return Ok(Progress::done(Principal::user(&self.user)));
        }
        Err(Failure::denied(&self.user, is_stored || self.is_listed))
    }

    /// Judges by these names and passwords alone, which takes no hashing.
    pub(super) fn judge_by<'a>(
        self,
        accounts: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Result<Progress, Failure> {
        let password = accounts.filter(|(user, _)| *user == self.user).last().map(|(_, password)| password);
        if password.is_some_and(|password| is_same(password, self.password.expose())) {
            return Ok(Progress::done(Principal::user(&self.user)));
        }
        Err(Failure::denied(&self.user, password.is_some()))
    }
}
