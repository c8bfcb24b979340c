//! Call trees and call logs.
