//! Reads recordings and turns them into symbolized profiles.
