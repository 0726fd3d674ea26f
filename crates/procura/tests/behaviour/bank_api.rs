//! Banks' APIs as they really are.
