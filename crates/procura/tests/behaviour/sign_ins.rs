//! Each sign-in has what the customer allowed that very sign-in.
