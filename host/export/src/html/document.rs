//! Joins the page's markup, style, script and data into one file.

use std::io::{self, Write};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, write::GzEncoder};
use serde::Serialize;

/// The files of the script. They share their top-level names, and only the last one starts anything.
const SCRIPT: [&str; 15] = [
    include_str!("page/data.js"),
    include_str!("page/dom.js"),
    include_str!("page/selection.js"),
    include_str!("page/profile.js"),
    include_str!("page/grid.js"),
    include_str!("page/functions.js"),
    include_str!("page/frames.js"),
    include_str!("page/flame.js"),
    include_str!("page/code.js"),
    include_str!("page/panel.js"),
    include_str!("page/parts.js"),
    include_str!("page/waits.js"),
    include_str!("page/ending.js"),
    include_str!("page/toolbar.js"),
    include_str!("page/main.js"),
];

/// Some JSON, compressed and then written in Base64, which has no character that could end an element.
pub(super) struct Block(String);

pub(super) fn pack(value: &impl Serialize) -> io::Result<Block> {
    // Higher levels take several times as long, and save about a tenth.
    let mut gzip = GzEncoder::new(Vec::new(), Compression::new(2));
    gzip.write_all(&serde_json::to_vec(value)?)?;
    Ok(Block(BASE64_STANDARD.encode(gzip.finish()?)))
}

/// The page unpacks a block of `code` only when one of its functions is opened.
pub(super) fn write(out: &mut impl Write, data: &Block, code: &[Block]) -> io::Result<()> {
    let element = |id: &str, Block(text): &Block| {
        format!("<script id=\"{id}\" type=\"application/gzip\">{text}</script>\n")
    };
    let code =
        code.iter().enumerate().map(|(index, block)| element(&format!("code{index}"), block));
    let blocks: String = [element("data", data)].into_iter().chain(code).collect();
    let parts = [
        ("/*STYLE*/", include_str!("page/report.css")),
        ("/*DATA*/", &blocks),
        ("/*SCRIPT*/", &SCRIPT.join("\n")),
    ];
    let mut rest = include_str!("page/report.html");
    for (mark, part) in parts {
        let (before, after) =
            rest.split_once(mark).expect("the template has its marks in this order");
        write!(out, "{before}{part}")?;
        rest = after;
    }
    out.write_all(rest.as_bytes())
}
