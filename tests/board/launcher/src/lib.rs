//! Boots the virtual board.
