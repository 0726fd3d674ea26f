//! The stored form of a record's body: its salt and its text, compressed with LZ4.
//!
//! A record is too short to compress on its own. Most of it repeats the fixed words of its JSON, and the agent and
//! customer that every record of its chain names, so those are given to LZ4 as a dictionary.

use procura_rules::record::{Actors, RecordBody, RecordClass, RecordKind};

use crate::{Result, StoreError};

/// The end of every dictionary. It is part of the stored format, and must never change.
const COMMON_TEXT: &str = concat!(
    r#"{"withheld":{"action":"{"lookup":{"action":"","operation":"op_"actors":"signed_out""actors":"unverified","#,
    r#""session":{"client":"https://","sid":"","user":"{"channel":"rest","family":"family_","writes":true,"#,
    r#""arguments":{"operation_id":"op_"},"operation":"op_","approval":null,"repeat":true,"refused":"invalid_token"}}}"#,
    r#"","action":"get_operation","writes":false,"arguments":null,"#,
    "\n",
    r#"{"at":"20Z","actors":{"grant":{"id":"grant_"}}},"event":{"call":{"channel":"mcp","family":"family_","#,
    r#""action":"list_accounts","writes":false,"arguments":{"account":""#,
    r#""},"operation":null,"approval":null,"repeat":false,"refused":null}}}"#,
);
/// A longer dictionary would not fit in its page of SQLite's table.
const MAX_DICTIONARY_BYTES: usize = 700;
/// No record comes near this size, so a body that claims more is damaged.
const MAX_BODY_BYTES: usize = 64 << 20;

/// The dictionary for a chain whose records have these actors. Only a grant's chain has one.
pub(crate) fn dictionary_for(actors: &Actors) -> Result<Option<Vec<u8>>> {
    let Actors::Grant { .. } = actors else { return Ok(None) };
    let mut dictionary = serde_json::to_vec(actors).map_err(StoreError::internal)?;
    dictionary.truncate(MAX_DICTIONARY_BYTES);
    Ok(Some(dictionary))
}

/// LZ4 counts back from a dictionary's end. So a body that was packed before its chain had a dictionary still unpacks
/// with one.
fn whole_dictionary(of_chain: Option<&[u8]>) -> Vec<u8> {
    [of_chain.unwrap_or_default(), COMMON_TEXT.as_bytes()].concat()
}

/// A chain's dictionary names the agent, so it is erased with the last of the bodies. The records of erasures outlast
/// it, and are packed without it.
pub(crate) fn pack(body: &RecordBody, kind: &str, of_chain: Option<&[u8]>) -> Vec<u8> {
    let is_erasure = RecordKind::parse(kind).is_some_and(|kind| kind.class() == RecordClass::Erasure);
    let plain = [body.salt.as_bytes(), body.text.as_bytes()].join(&b'\n');
    lz4_flex::block::compress_prepend_size_with_dict(
        &plain,
        &whole_dictionary(of_chain.filter(|_| !is_erasure)),
    )
}

/// A damaged body comes out empty. That matches no hash, so the check of its chain names the record.
pub(crate) fn unpack(packed: &[u8], of_chain: Option<&[u8]>) -> RecordBody {
    let unpacked = || {
        let (size, block) =
            lz4_flex::block::uncompressed_size(packed).ok().filter(|(size, _)| *size <= MAX_BODY_BYTES)?;
        let plain = lz4_flex::block::decompress_with_dict(block, size, &whole_dictionary(of_chain)).ok()?;
        let (salt, text) = str::from_utf8(&plain).ok()?.split_once('\n')?;
        Some(RecordBody { salt: salt.to_owned(), text: text.to_owned() })
    };
    unpacked().unwrap_or(RecordBody { salt: String::new(), text: String::new() })
}

#[cfg(test)]
mod tests {
    use procura_formats::Digest;

    use super::*;

    #[test]
    fn the_common_text_never_changes() {
        assert_eq!(Digest::of(COMMON_TEXT).to_string(), "VfcKioL00LZ6FLlmhWVibLxZQouKGOQ4QriRWZqbpU8");
    }

    #[test]
    fn a_body_unpacks_whether_or_not_its_chain_had_a_dictionary_then() {
        let dictionary = br#"{"grant":{"id":"grant_1","customer":"cust-1001"}}"#;
        let text =
            r#"{"at":"2027","actors":{"grant":{"id":"grant_1","customer":"cust-1001"}},"event":"viewed"}"#;
        let body = RecordBody { salt: "salt".to_owned(), text: text.to_owned() };
        assert_eq!(unpack(&pack(&body, "viewed", None), Some(dictionary)), body);
        assert_eq!(unpack(&pack(&body, "viewed", Some(dictionary)), Some(dictionary)), body);
        assert_eq!(unpack(&pack(&body, "erasure", Some(dictionary)), None), body);
        assert_eq!(unpack(&[255; 9], None).text, "");
    }
}
