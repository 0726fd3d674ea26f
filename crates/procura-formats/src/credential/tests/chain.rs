use rcgen::{ExtendedKeyUsagePurpose, date_time_ymd};

use super::*;
use crate::x509::SigningPurpose::{Credentials, StatusLists};

fn refusal(roots: &Party, party: &Party, now: i64) -> Option<CredentialError> {
    roots.roots().signer(&party.chain, Credentials, at(now)).err().map(CredentialError::from)
}

fn changed(mut params: CertificateParams, change: impl Fn(&mut CertificateParams)) -> CertificateParams {
    change(&mut params);
    params
}

#[test]
fn curves_rsa_and_hashes_mix_in_one_chain_with_or_without_its_root() {
    use rcgen::*;
    for (root, middle, signer, algorithm) in [
        (&PKCS_ECDSA_P521_SHA512, &PKCS_ECDSA_P384_SHA384, &PKCS_ECDSA_P256_SHA256, Algorithm::ES256),
        (&PKCS_ECDSA_P521_SHA256, &PKCS_RSA_SHA512, &PKCS_ECDSA_P384_SHA384, Algorithm::ES384),
        (&PKCS_RSA_SHA256, &PKCS_ECDSA_P521_SHA384, &PKCS_ECDSA_P521_SHA512, Algorithm::ES512),
        (&PKCS_ECDSA_P256_SHA256, &PKCS_ECDSA_P256_SHA256, &PKCS_RSA_SHA384, Algorithm::RS384),
        (&PKCS_ED25519, &PKCS_ECDSA_P256_SHA256, &PKCS_ED25519, Algorithm::EdDSA),
    ] {
        let root = Party::new(ca("Root"), root, None);
        let party = Party::new(leaf(), signer, Some(&Party::new(ca("Middle"), middle, Some(&root))));
        for chain in [&party.chain[..], &party.chain[..2]] {
            let signer = root.roots().signer(chain, Credentials, at(NOW)).unwrap();
            assert_eq!(signer.subject, "CN=Signer");
            assert!(signer.key.verify_der(algorithm, b"m", &party.key.sign(b"m").unwrap()), "{algorithm}");
        }
        assert_eq!(
            root.roots().signer(&party.chain[..1], Credentials, at(NOW)).err().map(CredentialError::from),
            Some(UntrustedIssuer)
        );
    }
}

#[test]
fn each_certificate_must_be_fit_for_its_place() {
    let root = Party::root();
    let for_agreement =
        |params: &mut CertificateParams| params.key_usages = vec![KeyUsagePurpose::KeyAgreement];
    let unrestricted = |params: &mut CertificateParams| params.key_usages.clear();
    for (middle, signer, error) in [
        (changed(ca("Middle"), unrestricted), changed(leaf(), unrestricted), None),
        (
            ca("Middle"),
            changed(leaf(), |leaf| leaf.key_usages = vec![KeyUsagePurpose::ContentCommitment]),
            None,
        ),
        (ca("Middle"), changed(leaf(), for_agreement), Some(LeafMayNotSign)),
        (ca("Middle"), changed(ca("Signer"), unrestricted), Some(LeafMayNotSign)),
        (changed(ca("Middle"), for_agreement), leaf(), Some(UntrustedIssuer)),
        (changed(ca("Middle"), |ca| ca.is_ca = IsCa::ExplicitNoCa), leaf(), Some(UntrustedIssuer)),
    ] {
        assert_eq!(refusal(&root, &root.child(middle).child(signer), NOW), error);
    }
}

#[test]
fn a_certificate_for_other_work_signs_nothing_unless_any_purpose_will_do() {
    use ExtendedKeyUsagePurpose::{ClientAuth, EmailProtection, Other, ServerAuth};
    let root = Party::root();
    let mdl = |last| Other(vec![1, 0, 18013, 5, 1, last]);
    let smart_card = || Other(vec![1, 3, 6, 1, 4, 1, 311, 20, 2, 2]);
    let private = || Other(vec![1, 3, 6, 1, 4, 1, 32473, 1]);
    for (middle, signer, error) in [
        (vec![], vec![mdl(2)], None),
        (vec![], vec![mdl(2), ClientAuth], None),
        (vec![], vec![EmailProtection, Other(vec![1, 3, 6, 1, 5, 5, 7, 3, 36])], None),
        (vec![ClientAuth, private()], vec![], None),
        (vec![], vec![private()], Some(LeafMayNotSign)),
        (vec![], vec![ServerAuth], Some(LeafMayNotSign)),
        (vec![], vec![mdl(6)], Some(LeafMayNotSign)),
        (vec![], vec![Other(vec![1, 0, 23220, 4, 1, 6])], Some(LeafMayNotSign)),
        (vec![], vec![ClientAuth, smart_card()], Some(LeafMayNotSign)),
        (vec![ServerAuth, ClientAuth], vec![], Some(UntrustedIssuer)),
        (vec![mdl(6)], vec![mdl(2)], Some(UntrustedIssuer)),
    ] {
        let party = root
            .child(changed(ca("Middle"), |ca| ca.extended_key_usages.clone_from(&middle)))
            .child(changed(leaf(), |leaf| leaf.extended_key_usages.clone_from(&signer)));
        assert_eq!(refusal(&root, &party, NOW), error, "{middle:?} {signer:?}");
        assert!(root.roots().for_any_purpose(true).signer(&party.chain, Credentials, at(NOW)).is_ok());
    }
    for (purpose, signs_lists) in [(private(), true), (ServerAuth, false)] {
        let party = root.child(changed(leaf(), |leaf| leaf.extended_key_usages = vec![purpose.clone()]));
        assert_eq!(root.roots().signer(&party.chain, StatusLists, at(NOW)).is_ok(), signs_lists);
    }
}

#[test]
fn certificates_hold_between_their_dates_give_or_take_a_minute() {
    let root = Party::root();
    let ending = |params| changed(params, |params| params.not_after = date_time_ymd(2030, 1, 1));
    let starting = |params| changed(params, |params| params.not_before = date_time_ymd(2030, 1, 1));
    for party in [root.child(ending(leaf())), root.child(ending(ca("Middle"))).child(leaf())] {
        assert_eq!(refusal(&root, &party, NOW + 60), None);
        assert_eq!(refusal(&root, &party, NOW + 61), Some(Expired));
    }
    let party = root.child(starting(leaf()));
    assert_eq!(refusal(&root, &party, NOW - 60), None);
    assert_eq!(refusal(&root, &party, NOW - 61), Some(NotYetValid));
}

#[test]
fn a_strangers_chain_is_untrusted_whatever_else_is_wrong() {
    let root = Party::root();
    let namesake = Party::root();
    for party in [
        namesake.child(leaf()),
        namesake.child(changed(leaf(), |leaf| leaf.not_after = date_time_ymd(2020, 1, 1))),
        namesake.child(changed(leaf(), |leaf| leaf.key_usages = vec![KeyUsagePurpose::KeyAgreement])),
        Party::new(ca("Other"), &rcgen::PKCS_ECDSA_P256_SHA256, None),
    ] {
        assert_eq!(refusal(&root, &party, NOW), Some(UntrustedIssuer));
    }
    assert_eq!(
        root.roots().signer(&[], Credentials, at(NOW)).err().map(CredentialError::from),
        Some(UntrustedIssuer)
    );
}

#[test]
fn a_chain_holds_at_most_five_certificates() {
    let third = Party::root().child(ca("1")).child(ca("2")).child(ca("3"));
    assert_eq!(refusal(&third, &third.child(leaf()), NOW), None);
    assert_eq!(refusal(&third, &third.child(ca("4")).child(leaf()), NOW), Some(TooLarge));
}

#[test]
fn roots_are_one_or_more_certificates_and_give_their_key_ids() {
    let with_id = |id: u8| {
        let params = changed(ca("Root"), |ca| {
            ca.key_identifier_method = rcgen::KeyIdMethod::PreSpecified(vec![id; 3])
        });
        Party::new(params, &rcgen::PKCS_ECDSA_P256_SHA256, None)
    };
    let one = with_id(0);
    let two = with_id(255);
    let both = Roots::from_pem(&(one.root_pem() + &two.root_pem())).unwrap();
    assert_eq!(both.key_ids().unwrap(), ["AAAA", "____"]);
    assert!(both.signer(&two.child(leaf()).chain, Credentials, at(NOW)).is_ok());

    let bare = Party::new(CertificateParams::default(), &rcgen::PKCS_ECDSA_P256_SHA256, None);
    assert_eq!(Roots::from_pem(&(one.root_pem() + &bare.root_pem())).unwrap().key_ids(), None);
    assert!(Roots::from_pem("").is_err());
    assert!(Roots::from_pem(&one.key.serialize_pem()).is_err());
}
