use super::*;
use Operation::*;
use Permission::{Allow, Deny};

const STRICT: Authorizer<'_> = Authorizer { super_users: &[], allow_everyone: false };
const LENIENT: Authorizer<'_> = Authorizer { super_users: &[], allow_everyone: true };

/// ACLs on topics. A name that ends in `..` is a prefix.
fn acls(rules: &[(Permission, &str, Operation, &str)]) -> Acls {
    let mut acls = Acls::default();
    for &(permission, user, operation, name) in rules {
        acls.insert(Acl {
            resource_type: ResourceType::Topic,
            pattern_type: if name.ends_with("..") { PatternType::Prefixed } else { PatternType::Literal },
            name: name.trim_end_matches("..").to_owned(),
            principal: format!("User:{user}"),
            host: WILDCARD.to_owned(),
            operation,
            permission,
        });
    }
    acls
}

fn as_user<T>(user: &str, ask: impl Fn(&Caller<'_>) -> T) -> T {
    ask(&Caller { principal: &Principal::user(user), address: [10, 0, 0, 1].into() })
}

fn may(authorizer: Authorizer<'_>, acls: &Acls, user: &str, operation: Operation, topic: &str) -> bool {
    as_user(user, |caller| authorizer.allows(acls, caller, operation, ResourceType::Topic, topic))
}

#[test]
fn a_deny_wins_whichever_pattern_is_the_more_specific() {
    let acls = acls(&[
        (Allow, "ann", Read, "pay.."),
        (Deny, "ann", Read, "payroll"),
        (Allow, "ann", Read, "hr-open"),
        (Deny, "*", All, "hr.."),
        (Allow, "bob", Read, "*"),
    ]);
    let topics = ["pa", "pay", "payments", "payroll", "payrolls", "hr-open"];
    let reads = |user| topics.map(|topic| may(STRICT, &acls, user, Read, topic));
    assert_eq!(reads("ann"), [false, true, true, false, true, false]);
    assert_eq!(reads("bob"), [true, true, true, true, true, false]);
    assert_eq!(reads("eve"), [false; 6]);
    assert!(!as_user("bob", |bob| STRICT.allows(&acls, bob, Read, ResourceType::Group, "pay")));
    let with_root = Authorizer { super_users: &[Principal::user("root")], allow_everyone: false };
    assert!(may(with_root, &acls, "root", Delete, "hr-open"));
}

#[test]
fn an_allow_implies_describing_and_a_deny_does_not_take_it() {
    for &granted in Operation::ALL {
        let only = acls(&[(Allow, "ann", granted, "t")]);
        let allowed = Operation::ALL.iter().copied().filter(|&asked| may(STRICT, &only, "ann", asked, "t"));
        let expected = match granted {
            All => Operation::ALL.to_vec(),
            Read | Write | Delete | Alter => vec![granted, Describe],
            AlterConfigs => vec![DescribeConfigs, granted],
            _ => vec![granted],
        };
        assert_eq!(Vec::from_iter(allowed), expected);
    }
    let acls = acls(&[(Allow, "ann", All, "t"), (Deny, "ann", Read, "t")]);
    assert_eq!([Read, Describe].map(|asked| may(STRICT, &acls, "ann", asked, "t")), [false, true]);
}

#[test]
fn everyone_is_allowed_only_where_nobody_has_an_acl() {
    let acls = acls(&[(Allow, "ann", Read, "a"), (Deny, "ann", Write, "b..")]);
    assert_eq!(["a", "b1", "c"].map(|topic| may(LENIENT, &acls, "bob", Read, topic)), [false, false, true]);
}

#[test]
fn any_topic_is_allowed_unless_denials_cover_every_grant() {
    let writes = |authorizer: Authorizer<'_>, rules: &[_]| {
        as_user("ann", |ann| authorizer.allows_any(&acls(rules), ann, Write, ResourceType::Topic))
    };
    let (literal, prefixed) = ((Allow, "ann", Write, "ab"), (Allow, "ann", All, "ab.."));
    assert!(!writes(STRICT, &[(Allow, "ann", Read, "*"), (Allow, "bob", Write, "*")]));
    assert!(writes(STRICT, &[literal]) && writes(LENIENT, &[]));
    assert!(!writes(STRICT, &[literal, (Deny, "ann", Write, "ab")]));
    assert!(writes(STRICT, &[prefixed, (Deny, "ann", Write, "ab"), (Deny, "ann", Write, "abc..")]));
    assert!(!writes(STRICT, &[literal, prefixed, (Deny, "*", Write, "a..")]));
    assert!(writes(STRICT, &[(Allow, "*", Write, "*"), (Deny, "ann", Write, "a..")]));
    assert!(!writes(LENIENT, &[literal, (Deny, "ann", All, "*")]));
}

#[test]
fn a_host_is_an_address_in_any_spelling_or_a_block() {
    for (host, address, expected) in [
        ("*", "::1", true),
        ("10.0.0.1", "10.0.0.1", true),
        ("10.0.0.1", "::ffff:10.0.0.1", true),
        ("10.0.0.1", "10.0.0.10", false),
        ("0:0:0:0:0:0:0:1", "::1", true),
        ("10.0.0.0/23", "10.0.1.255", true),
        ("10.0.0.0/23", "10.0.2.0", false),
        ("0.0.0.0/0", "192.0.2.1", true),
        ("0.0.0.0/0", "::1", false),
        ("::/0", "192.0.2.1", false),
        ("2001:db8::/32", "2001:db8:1::1", true),
        ("2001:db8::/32", "2001:db9::1", false),
    ] {
        assert!(is_host(host), "{host}");
        assert_eq!(covers_host(host, address.parse().unwrap()), expected, "{host} {address}");
    }
    for host in ["", "localhost", "10.0.0.0/33", "10.0.0.0/", "::/129", "10.0.*"] {
        assert!(!is_host(host) && !covers_host(host, [10, 0, 0, 0].into()), "{host}");
    }
}
