use std::collections::BTreeMap;
use std::io::Write as _;

use serde_json::Value;

use super::*;
use crate::jose::SigningKey;

fn entry(index: u64) -> Digest {
    Digest::of(index.to_be_bytes())
}

/// RFC 9162, section 2.1.1, word for word.
fn root_by_definition(leaves: &[Digest]) -> Digest {
    match leaves {
        [] => Digest::of([]),
        [only] => Digest::of([&[0], only.as_bytes().as_slice()].concat()),
        _ => {
            let (left, right) = leaves.split_at(leaves.len().next_power_of_two() / 2);
            Digest::of(
                [&[1][..], root_by_definition(left).as_bytes(), root_by_definition(right).as_bytes()]
                    .concat(),
            )
        }
    }
}

fn grown(size: u64) -> MerkleTree {
    let mut tree = MerkleTree::default();
    (0..size).for_each(|index| tree.push(&entry(index)));
    tree
}

/// Only the tiles that [`MerkleTree::tiles_for`] names, through their stored form.
fn read(whole: &MerkleTree, size: u64, leaves: &[u64]) -> MerkleTree {
    let ids = MerkleTree::tiles_for(size, leaves.iter().copied());
    let tiles: BTreeMap<_, _> =
        ids.into_iter().map(|id| (id, Tile::parse(&whole.tiles()[&id].text()).unwrap())).collect();
    MerkleTree::new(size, tiles)
}

#[test]
fn a_few_tiles_give_the_root_and_every_proof() {
    let whole = grown(66_000);
    for size in [0, 1, 2, 255, 256, 257, 513] {
        let leaves: Vec<_> = (0..size).map(entry).collect();
        assert_eq!(read(&whole, size, &[]).head().unwrap().root, root_by_definition(&leaves), "{size}");
    }
    let marks = [1, 2, 256, 257, 700, 65_535, 65_536, 65_537, 66_000];
    for (size, earlier) in
        marks.iter().flat_map(|&size| marks.map(|earlier| (size, earlier))).filter(|(a, b)| b <= a)
    {
        let tree = read(&whole, size, &[earlier - 1]);
        let head = tree.head().unwrap();
        let before = read(&whole, earlier, &[]).head().unwrap();
        head.check_inclusion(
            earlier - 1,
            leaf_hash(&entry(earlier - 1)),
            &tree.prove_inclusion(earlier - 1).unwrap(),
        )
        .unwrap();
        head.check_extends(&before, &tree.prove_extends(earlier).unwrap()).unwrap();
    }

    let mut resumed = read(&whole, 65_500, &[]);
    for index in 65_500..66_000 {
        resumed.push(&entry(index));
        resumed.take_full_tiles();
    }
    assert_eq!(resumed.head(), whole.head());
    assert_eq!(MerkleTree::new(5, BTreeMap::new()).head(), Err(LogError::MissingTile));
}

#[test]
fn a_checkpoint_opens_under_its_own_key_alone() {
    let key = SigningKey::generate_ed25519().unwrap();
    let other = SigningKey::generate_ed25519().unwrap();
    let tree = grown(7);
    let signed = Checkpoint::sign("bank.example/log", tree.head().unwrap(), &key).unwrap();
    let keys = [other.public().clone(), key.public().clone()];
    assert_eq!(Checkpoint::open(signed.note(), &keys), Ok(signed.clone()));
    assert_eq!(Checkpoint::open(signed.note(), &keys[..1]), Err(LogError::NotSigned));
    assert_eq!(Checkpoint::open(&signed.note().replace("\n7\n", "\n8\n"), &keys), Err(LogError::NotSigned));
    assert_eq!(Checkpoint::open("7\n", &keys), Err(LogError::Malformed));

    // Another implementation of Ed25519, from the key as others take it (signed-note, "Verifier keys").
    let origin = signed.origin();
    let typed_key_bytes = [&[1], key.public().ed25519_bytes().unwrap()].concat();
    let name = format!(
        "{origin}+{:08x}+{}",
        signed_note::key_id(origin, &typed_key_bytes),
        BASE64_STANDARD.encode(&typed_key_bytes)
    );
    let to_tlog_hash = signed_note::StandardVerifier::new(&name).unwrap();
    let note = signed_note::Note::from_bytes(signed.note().as_bytes()).unwrap();
    note.verify(&signed_note::VerifierList::new(vec![Box::new(to_tlog_hash)])).unwrap();

    let proof = Inclusion { index: 3, path: tree.prove_inclusion(3).unwrap() }.text(&signed);
    assert_eq!(Inclusion::verify(&proof, &entry(3), &signed), Ok(3));
    assert_eq!(Inclusion::verify(&proof, &entry(4), &signed), Err(LogError::Unproven));
    assert_eq!(
        Inclusion::verify(&proof.replace("index 3", "index 03"), &entry(3), &signed),
        Err(LogError::Malformed)
    );
}

/// A few vectors have a root of another length than SHA-256's. Hashing it keeps what it equals and what it does not.
fn hash(text: &Value) -> Digest {
    let bytes = BASE64_STANDARD.decode(text.as_str().unwrap_or_default()).unwrap();
    bytes.clone().try_into().map_or_else(|_| Digest::of(bytes), Digest::from_bytes)
}

fn files(path: std::path::PathBuf) -> Vec<std::path::PathBuf> {
    std::fs::read_dir(&path)
        .map_or(vec![path], |entries| entries.flat_map(|entry| files(entry.unwrap().path())).collect())
}

#[test]
fn every_published_proof_gets_its_verdict() {
    let Some(shared) = std::env::var_os("PROCURA_SHARED") else {
        // Written past the test harness, which would hide `eprintln!`.
        return writeln!(std::io::stderr(), "skipped: the Merkle vectors need PROCURA_SHARED").unwrap();
    };
    let mut count = 0;
    for file in files(std::path::Path::new(&shared).join("vectors/merkle/testdata")) {
        let case: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        let head =
            |size: &str, root: &str| TreeHead { size: case[size].as_u64().unwrap(), root: hash(&case[root]) };
        let lines = case["proof"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|line| format!("{}\n", line.as_str().unwrap()));
        let verdict =
            ProofPath::parse(&lines.collect::<String>()).and_then(|path| match case["leafIdx"].as_u64() {
                Some(index) => {
                    let leaf =
                        ProofPath::parse(&format!("{}\n", case["leafHash"].as_str().unwrap_or_default()))?;
                    head("treeSize", "root").check_inclusion(index, leaf.0[0], &path)
                }
                None => head("size2", "root2").check_extends(&head("size1", "root1"), &path),
            });
        assert_eq!(verdict.is_err(), case["wantErr"], "{}", file.display());
        count += 1;
    }
    assert_eq!(count, 196);
}
