//! A bank that says no inside a 200, lags, and changes its mind.
