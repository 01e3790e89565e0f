use super::*;
use crate::auth::acl::{Acl, Filter, Operation, PatternFilter, PatternType, Permission, ResourceType};
use crate::auth::quota::{Entity, Kind, Name};
use crate::auth::users::{Credential, User};
use crate::controller::security::{
    MAX_ACL_BYTES, MAX_ACLS, MAX_MATCHED_ACLS, MAX_QUOTA_ENTITIES, MAX_SEARCHED_ACLS, MAX_USERS,
};
use crate::secure::scram::Hash::{self, Sha256, Sha512};

fn acl(name: &str, user: &str) -> Acl {
    Acl {
        resource_type: ResourceType::Topic,
        pattern_type: PatternType::Literal,
        name: name.to_owned(),
        principal: format!("User:{user}"),
        host: "*".to_owned(),
        operation: Operation::Read,
        permission: Permission::Allow,
    }
}

/// Each hash with whether its credential is set or deleted.
fn user_change(name: &str, edits: &[(Hash, bool)]) -> UserChange {
    let credential = Credential { salt: vec![1], iterations: 4096, stored_key: vec![2], server_key: vec![3] };
    let credentials = edits.iter().map(|&(hash, is_set)| (hash, is_set.then(|| credential.clone())));
    UserChange { name: name.to_owned(), credentials: credentials.collect() }
}

fn quota_change(user: &str, rate: Option<f64>) -> QuotaChange {
    let entity = Entity { user: Name::Given(user.to_owned()), client_id: Name::Absent };
    QuotaChange { entity, rates: vec![(Kind::ProducedBytes, rate)] }
}

impl Cluster {
    /// The errors of the items that are refused, each with its position.
    fn refusals(&mut self, command: Command) -> Vec<(usize, ResponseError)> {
        let outcomes = self.run(command).into_outcomes(1).into_iter().enumerate();
        outcomes.filter_map(|(position, outcome)| Some((position, outcome.err()?.error))).collect()
    }

    fn alter_user(&mut self, name: &str, edits: &[(Hash, bool)]) -> Vec<(usize, ResponseError)> {
        self.refusals(Command::AlterUsers(vec![user_change(name, edits)]))
    }

    fn alter_quotas(&mut self, changes: Vec<QuotaChange>) -> Vec<(usize, ResponseError)> {
        self.refusals(Command::AlterQuotas { changes, validate_only: false })
    }
}

#[test]
fn each_part_survives_a_snapshot_and_its_version_follows_only_its_own_changes() {
    let mut cluster = Cluster::new(1);
    let versions =
        |image: &Image| [image.acls().version(), image.users().version(), image.quotas().version()];
    for _ in 0..2 {
        assert_eq!(cluster.refusals(Command::CreateAcls(vec![acl("t", "a"), acl("t", "a")])), []);
        assert_eq!(cluster.alter_quotas(vec![quota_change("a", Some(1.0))]), []);
    }
    assert_eq!(versions(&cluster.image), [1, 0, 1]);
    assert_eq!(cluster.alter_user("a", &[(Sha512, true)]), []);
    cluster.create(counted("t", 1, 1)).unwrap();
    cluster.run(Command::AlterQuotas { changes: vec![quota_change("b", Some(1.0))], validate_only: true });
    assert_eq!(versions(&cluster.image), [1, 1, 1]);
    assert_eq!(encoded(&cluster.image), cluster.image);

    cluster.run(Command::DeleteAcls(vec![Filter::default()]));
    assert_eq!(cluster.alter_user("a", &[(Sha512, false)]), []);
    assert_eq!(cluster.alter_quotas(vec![quota_change("a", None)]), []);
    let image = encoded(&cluster.image);
    assert_eq!(
        (versions(&image), image.acls().len() + image.users().len() + image.quotas().len()),
        ([2; 3], 0)
    );
}

#[test]
fn an_acl_that_two_filters_match_is_listed_for_both() {
    let mut cluster = Cluster::empty();
    let prefixed = Acl { pattern_type: PatternType::Prefixed, ..acl("or", "b") };
    cluster.run(Command::CreateAcls(vec![acl("orders", "a"), acl("other", "a"), prefixed.clone()]));
    let name = Some("orders".to_owned());
    let exact = Filter { name: name.clone(), ..Filter::default() };
    let covering = Filter { name, pattern_type: PatternFilter::Match, ..Filter::default() };
    let expected = vec![vec![acl("orders", "a")], vec![acl("orders", "a"), prefixed]];
    assert_eq!(cluster.run(Command::DeleteAcls(vec![exact, covering])), Reply::Acls(expected));
    assert!(cluster.image.acls().iter().eq([&acl("other", "a")]));
}

#[test]
fn a_users_change_is_made_whole_or_not_at_all() {
    let mut cluster = Cluster::empty();
    assert_eq!(cluster.alter_user("a", &[(Sha256, true), (Sha512, false)]), [(0, ResourceNotFound)]);
    assert_eq!(cluster.image, Image::default());
}

#[test]
fn the_first_user_is_refused_once_there_has_been_any() {
    let mut cluster = Cluster::empty();
    let user = User::with_password("secret");
    let first = |name: &str| Command::CreateFirstUser(name.to_owned(), user.clone());
    assert_eq!(error(cluster.run(first("")).into_done()), UnacceptableCredential);
    assert_eq!(cluster.run(first("a")), Reply::Done);
    assert_eq!(cluster.alter_user("a", &[(Sha256, false), (Sha512, false)]), []);
    assert_eq!(error(cluster.run(first("a")).into_done()), DuplicateResource);
}

#[test]
fn acls_and_their_deletion_are_limited() {
    let mut cluster = Cluster::empty();
    let many = (0..=MAX_ACLS).map(|number| acl(&(number % 1000).to_string(), &number.to_string()));
    assert_eq!(cluster.refusals(Command::CreateAcls(many.collect())), [(MAX_ACLS, PolicyViolation)]);
    let nobody = Filter { principal: Some("User:nobody".to_owned()), ..Filter::default() };
    let too_many = vec![nobody; MAX_SEARCHED_ACLS / MAX_ACLS + 1];
    for (filters, limit) in [(vec![Filter::default()], MAX_MATCHED_ACLS), (too_many, MAX_SEARCHED_ACLS)] {
        let refusal = cluster.run(Command::DeleteAcls(filters)).into_acls(1).remove(0).unwrap_err();
        assert!(refusal.message.contains(&format!("than {limit} ACLs")), "{refusal:?}");
        assert_eq!(cluster.image.acls().len(), MAX_ACLS);
    }

    let long = "x".repeat(MAX_ACL_BYTES / 2);
    let command = Command::CreateAcls(vec![acl(&long, "a"), acl(&long, "b"), acl("t", "c")]);
    assert_eq!(Cluster::empty().refusals(command), [(1, PolicyViolation)]);
}

#[test]
fn users_and_quotas_are_limited_and_can_still_be_changed_at_the_limit() {
    let mut cluster = Cluster::empty();
    let users = (0..=MAX_USERS).map(|number| user_change(&number.to_string(), &[(Sha256, true)]));
    assert_eq!(cluster.refusals(Command::AlterUsers(users.collect())), [(MAX_USERS, PolicyViolation)]);
    assert_eq!(cluster.alter_user("0", &[(Sha512, true)]), []);

    let mut cluster = Cluster::empty();
    let quotas = (0..=MAX_QUOTA_ENTITIES).map(|number| quota_change(&number.to_string(), Some(1.0)));
    assert_eq!(cluster.alter_quotas(quotas.collect()), [(MAX_QUOTA_ENTITIES, PolicyViolation)]);
    assert_eq!(cluster.alter_quotas(vec![quota_change("0", Some(2.0))]), []);
}
