use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;

use super::Principal;
use super::acl::{Acl, Acls, Filter, Operation, PatternFilter, PatternType, Permission, ResourceType};
use super::quota::{Entity, Kind, Name, Quota, Quotas, Rates};
use super::users::User;
use crate::secure::scram::Hash;

/// Few letters, so that names are often prefixes of each other. The last two share their first byte.
const NAME: &str = "[ab*éè]{1,4}";

fn any_acl() -> impl Strategy<Value = Acl> {
    (0..2usize, 0..2usize, NAME, "User:[ab*]").prop_map(|(kind, pattern, name, principal)| Acl {
        resource_type: ResourceType::ALL[kind],
        pattern_type: PatternType::ALL[pattern],
        name,
        principal,
        host: "*".to_owned(),
        operation: Operation::Read,
        permission: Permission::Allow,
    })
}

proptest! {
    #[test]
    fn the_index_finds_what_a_scan_finds(
        created in vec(any_acl(), 0..300),
        deleted in vec(any_acl(), 0..100),
        name in NAME,
    ) {
        let (mut acls, mut model) = (Acls::default(), BTreeSet::new());
        for acl in created {
            acls.insert(acl.clone());
            model.insert(acl);
        }
        for acl in &deleted {
            acls.remove(acl);
            model.remove(acl);
        }
        prop_assert!(acls.iter().eq(&model));
        prop_assert_eq!((acls.len(), acls.text_bytes()), (model.len(), model.iter().map(Acl::text_bytes).sum()));
        prop_assert_eq!(&borsh::from_slice::<Acls>(&borsh::to_vec(&acls).unwrap()).unwrap(), &acls);
        for pattern_type in [PatternFilter::Any, PatternFilter::Match, PatternFilter::Only(PatternType::Prefixed)] {
            for principal in [None, Some("User:b".to_owned())] {
                let filter = Filter { pattern_type, principal, name: Some(name.clone()), ..Filter::default() };
                let mut found = Vec::from_iter(acls.candidates(&filter).filter(|acl| filter.matches(acl)));
                found.sort();
                prop_assert_eq!(found, Vec::from_iter(model.iter().filter(|acl| filter.matches(acl))));
            }
        }
        let covering = acls.covering(ResourceType::Topic, &name).flat_map(|pattern| pattern.iter());
        let expected = model.iter().filter(|acl| acl.resource_type == ResourceType::Topic && acl.covers(&name));
        prop_assert_eq!(BTreeSet::from_iter(covering), BTreeSet::from_iter(expected));
    }
}

#[test]
fn quotas_apply_in_kafkas_order_and_each_kind_by_itself() {
    let (alice, app) = (|| Name::Given("alice".to_owned()), || Name::Given("app".to_owned()));
    let order = [
        (alice(), app(), true, true),
        (alice(), Name::Default, true, true),
        (alice(), Name::Absent, true, false),
        (Name::Default, app(), true, true),
        (Name::Default, Name::Default, true, true),
        (Name::Default, Name::Absent, true, false),
        (Name::Absent, app(), false, true),
        (Name::Absent, Name::Default, false, true),
    ];
    let mut quotas = Quotas::default();
    for ((user, client_id, per_user, per_client_id), rate) in order.into_iter().rev().zip(1..) {
        let (mut rates, rate) = (Rates::default(), f64::from(rate));
        rates.set(Kind::ProducedBytes, Some(rate));
        rates.set(Kind::FetchedBytes, quotas.is_empty().then_some(rate));
        quotas.set(Entity { user, client_id }, rates);
        let expected = Quota { rate, per_user, per_client_id };
        assert_eq!(quotas.resolve(Kind::ProducedBytes, "alice", "app"), Some(expected));
    }
    let rate = |kind, user| quotas.resolve(kind, user, "app").map(|quota| quota.rate);
    assert_eq!(rate(Kind::ProducedBytes, "bob"), Some(5.0));
    assert_eq!(rate(Kind::FetchedBytes, "alice"), Some(1.0));
    assert_eq!(rate(Kind::Mutations, "alice"), None);
}

#[test]
fn a_principal_has_one_form_and_prints_escaped() {
    assert_eq!(Principal::user("ANONYMOUS"), Principal::ANONYMOUS);
    assert_eq!(Principal::parse("User:CN=a:b").unwrap().name(), "CN=a:b");
    assert_eq!(Principal::user("a\nb").to_string(), "User:a\\nb");
    assert!(["alice", "User:", ":alice"].into_iter().all(|text| Principal::parse(text).is_err()));
}

#[test]
fn a_credential_prints_no_key() {
    let printed = format!("{:?}", User::with_password("secret").get(Hash::Sha512).unwrap());
    assert_eq!(printed, "Credential { iterations: 4096, .. }");
}
