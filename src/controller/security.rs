//! Changes to ACLs, users and quotas. The broker has checked each one's form.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;

use super::{Draft, QuotaChange, Refusal, UserChange};
use crate::auth::acl::{Acl, Filter};
use crate::auth::users::{self, User};
use crate::metadata::Record;

pub(super) const MAX_ACLS: usize = 100_000;
/// The names, principals and hosts of all ACLs together.
pub(super) const MAX_ACL_BYTES: usize = 16 << 20;
pub(super) const MAX_USERS: usize = 50_000;
pub(super) const MAX_QUOTA_ENTITIES: usize = 50_000;
/// For one command's filters together. The first bounds the reply, and the second the controller's time.
pub(super) const MAX_MATCHED_ACLS: usize = 10_000;
pub(super) const MAX_SEARCHED_ACLS: usize = 10_000_000;

/// Creating an ACL that exists succeeds.
pub(super) fn create_acl(draft: &mut Draft, acl: Acl) -> Result<(), Refusal> {
    let acls = draft.image.acls();
    if acls.contains(&acl) {
        return Ok(());
    }
    if acls.len() >= MAX_ACLS {
        return Err(full(format!("{MAX_ACLS} ACLs")));
    }
    if acls.text_bytes() + acl.text_bytes() > MAX_ACL_BYTES {
        return Err(full(format!("{} MiB of ACLs", MAX_ACL_BYTES >> 20)));
    }
    draft.push(Record::AclCreated(acl));
    Ok(())
}

/// Gives what each filter matched before any was deleted. Past a limit, nothing is deleted.
pub(super) fn delete_acls(draft: &mut Draft, filters: &[Filter]) -> Result<Vec<Vec<Acl>>, Refusal> {
    let too_broad = |verb: &str, limit: usize| {
        let message = format!("The filters {verb} more than {limit} ACLs: narrow them or split the request.");
        Refusal::new(ResponseError::InvalidRequest, message)
    };
    let (mut matches, mut matched, mut searched) = (Vec::new(), 0, 0);
    for filter in filters {
        let candidates = draft.image.acls().candidates(filter).inspect(|_| searched += 1);
        let found: Vec<&Acl> = candidates.filter(|acl| filter.matches(acl)).collect();
        matched += found.len();
        if matched > MAX_MATCHED_ACLS {
            return Err(too_broad("match", MAX_MATCHED_ACLS));
        }
        if searched > MAX_SEARCHED_ACLS {
            return Err(too_broad("search", MAX_SEARCHED_ACLS));
        }
        matches.push(found.into_iter().cloned().collect::<Vec<Acl>>());
    }
    // Last first, which moves the fewest in a resource's sorted list.
    for acl in matches.iter().flatten().collect::<BTreeSet<_>>().into_iter().rev() {
        draft.push(Record::AclDeleted(acl.clone()));
    }
    Ok(matches)
}

/// All of the change is made, or none.
pub(super) fn alter_user(draft: &mut Draft, change: UserChange) -> Result<(), Refusal> {
    let UserChange { name, credentials } = change;
    let mut user = draft.image.users().user(&name).cloned().unwrap_or_default();
    let is_new = user.is_empty();
    for (hash, credential) in credentials {
        if credential.is_none() && user.get(hash).is_none() {
            let message = format!("User {name:?} has no credential for {}.", hash.mechanism());
            return Err(Refusal::new(ResponseError::ResourceNotFound, message));
        }
        user.set(hash, credential);
    }
    if is_new && draft.image.users().len() >= MAX_USERS {
        return Err(full(format!("{MAX_USERS} users")));
    }
    draft.push(Record::UserSet(name, user));
    Ok(())
}

/// A setting that is left in place must not bring back a deleted user or an old password.
pub(super) fn create_first_user(draft: &mut Draft, name: String, user: User) -> Result<(), Refusal> {
    users::check_name(&name).map_err(|why| Refusal::new(ResponseError::UnacceptableCredential, why))?;
    if draft.image.users().version() > 0 {
        return Err(Refusal::new(ResponseError::DuplicateResource, "The cluster has had a user already."));
    }
    draft.push(Record::UserSet(name, user));
    Ok(())
}

pub(super) fn alter_quotas(draft: &mut Draft, change: QuotaChange) -> Result<(), Refusal> {
    let before = draft.image.quotas().rates(&change.entity);
    let mut rates = before;
    change.rates.into_iter().for_each(|(kind, rate)| rates.set(kind, rate));
    if rates == before {
        return Ok(());
    }
    if before.is_empty() && draft.image.quotas().len() >= MAX_QUOTA_ENTITIES {
        return Err(full(format!("{MAX_QUOTA_ENTITIES} entities with quotas")));
    }
    draft.push(Record::QuotasSet(change.entity, rates));
    Ok(())
}

fn full(limit: String) -> Refusal {
    Refusal::new(
        ResponseError::PolicyViolation,
        format!("A cluster holds at most {limit}: delete some first."),
    )
}
