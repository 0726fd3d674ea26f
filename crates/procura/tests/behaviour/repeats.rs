//! What looks like a repeat is paid only if the customer says so.
