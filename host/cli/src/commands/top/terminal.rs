//! The interactive view.

use std::{collections::BTreeSet, io, rc::Rc, time::Duration};

use coretrail_analysis::profile::Function;
use coretrail_format::{Failure, Finding, text::plain};
use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, Event, KeyCode, KeyEventKind, KeyModifiers},
    layout::{Constraint, Layout},
    style::{Color, Style, Stylize},
    text::Line,
    widgets::{List, ListState, Paragraph, Wrap},
};

use super::screen::{Key, Screen, View};

/// The sets of keys that the `s` key steps through.
const SORTS: [&[Key]; 6] = [
    &[Key::Comm, Key::Image, Key::Function],
    &[Key::Image, Key::Function],
    &[Key::Pid, Key::Comm],
    &[Key::Comm],
    &[Key::Image],
    &[Key::Cluster, Key::Cpu],
];
const HELP: &str = "q quit  Enter annotate  / search  s sort  c clusters  e event  z zero  p pause";
const PAGE: isize = 20;

/// What the caller must do after a key press.
pub enum Action {
    Quit,
    Redraw,
    /// Format the history again, because the view has changed.
    Rebuild,
}

#[derive(Default)]
enum Mode {
    #[default]
    Rows,
    Search,
    Annotation(Rc<Function>),
    Findings,
}

/// Owns the terminal, and restores it when dropped, however the recording ended.
pub struct Terminal {
    terminal: DefaultTerminal,
    mode: Mode,
    paused: bool,
    screen: Screen,
    search: String,
    rows: ListState,
    annotation: Vec<String>,
    findings: Vec<Finding>,
    /// The first visible line of the annotation or of the findings.
    scroll: usize,
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.terminal.show_cursor();
        let _ = ratatui::try_restore();
    }
}

impl Terminal {
    pub fn enter() -> Result<Self, Failure> {
        let terminal = ratatui::try_init().map_err(|error| {
            let _ = ratatui::try_restore();
            Failure::new(format!("cannot take over the terminal: {error}"), "add --stdio")
        })?;
        Ok(Self {
            terminal,
            mode: Mode::default(),
            paused: false,
            screen: Screen::default(),
            search: String::new(),
            rows: ListState::default().with_selected(Some(0)),
            annotation: Vec::new(),
            findings: Vec::new(),
            scroll: 0,
        })
    }

    pub fn is_paused(&self) -> bool {
        self.paused
    }

    pub fn annotated(&self) -> Option<&Function> {
        if let Mode::Annotation(function) = &self.mode { Some(function) } else { None }
    }

    pub fn set(&mut self, screen: Screen, annotation: Option<Vec<String>>, findings: &[Finding]) {
        // A cursor on the first row stays there. Any other cursor follows its row when the order
        // changes.
        let at = self.rows.selected().unwrap_or(0);
        let chosen = self.screen.rows.get(at).filter(|_| at > 0);
        let moved =
            chosen.and_then(|old| screen.rows.iter().position(|row| row.cells == old.cells));
        self.rows.select(Some(moved.unwrap_or(0)));
        (self.screen, self.annotation) = (screen, annotation.unwrap_or_default());
        self.findings = findings.to_vec();
    }

    /// Applies the next key that is waiting, if there is one.
    pub fn next_action(&mut self, view: &mut View) -> io::Result<Option<Action>> {
        self.search.clone_from(&view.search);
        if !event::poll(Duration::ZERO)? {
            return Ok(None);
        }
        let action = match event::read()? {
            Event::Key(key) if key.kind == KeyEventKind::Release => Action::Redraw,
            Event::Key(key) if key.modifiers.contains(KeyModifiers::CONTROL) => {
                if key.code == KeyCode::Char('c') { Action::Quit } else { Action::Redraw }
            }
            Event::Key(key) if matches!(self.mode, Mode::Search) => self.type_in(key.code, view),
            Event::Key(key) => self.press(key.code, view),
            _ => Action::Redraw,
        };
        self.search.clone_from(&view.search);
        Ok(Some(action))
    }

    fn type_in(&mut self, key: KeyCode, view: &mut View) -> Action {
        match key {
            KeyCode::Char(letter) => view.search.push(letter),
            KeyCode::Backspace => drop(view.search.pop()),
            KeyCode::Enter => self.mode = Mode::Rows,
            KeyCode::Esc => (self.mode, view.search) = Default::default(),
            _ => {}
        }
        Action::Rebuild
    }

    fn press(&mut self, key: KeyCode, view: &mut View) -> Action {
        let in_rows = matches!(self.mode, Mode::Rows);
        match key {
            KeyCode::Up | KeyCode::Char('k') => return self.move_by(-1),
            KeyCode::Down | KeyCode::Char('j') => return self.move_by(1),
            KeyCode::PageUp => return self.move_by(-PAGE),
            KeyCode::PageDown => return self.move_by(PAGE),
            KeyCode::Home => return self.move_by(isize::MIN),
            KeyCode::End => return self.move_by(isize::MAX),
            KeyCode::Char('q') => return Action::Quit,
            KeyCode::Char('z') => view.zero = !view.zero,
            KeyCode::Char('p' | ' ') => self.paused = !self.paused,
            KeyCode::Char('e') => view.event = view.event.wrapping_add(1),
            KeyCode::Esc if in_rows => view.search.clear(),
            KeyCode::Esc | KeyCode::Left => self.mode = Mode::Rows,
            _ if !in_rows => {}
            KeyCode::Char('c') => view.per_cluster = !view.per_cluster,
            KeyCode::Char('/') => self.mode = Mode::Search,
            KeyCode::Char('f') => (self.mode, self.scroll) = (Mode::Findings, 0),
            KeyCode::Char('s') => {
                let next = SORTS.iter().position(|keys| *keys == view.keys).map_or(0, |at| at + 1);
                view.keys = SORTS[next % SORTS.len()].to_vec();
            }
            KeyCode::Enter | KeyCode::Right | KeyCode::Char('a') => {
                match self
                    .screen
                    .rows
                    .get(self.rows.selected().unwrap_or(0))
                    .map(|row| &row.function)
                {
                    Some(Some(function)) => {
                        (self.mode, self.scroll) = (Mode::Annotation(function.clone()), 0)
                    }
                    // If the rows are processes or images, this switches to their functions.
                    Some(None) if !view.keys.contains(&Key::Function) => {
                        view.keys.push(Key::Function)
                    }
                    _ => {}
                }
            }
            _ => {}
        }
        Action::Rebuild
    }

    fn move_by(&mut self, lines: isize) -> Action {
        let moved =
            |at: usize, len: usize| at.saturating_add_signed(lines).min(len.saturating_sub(1));
        match self.mode {
            Mode::Annotation(_) => self.scroll = moved(self.scroll, self.annotation.len()),
            Mode::Findings => self.scroll = moved(self.scroll, self.findings.len()),
            _ => self
                .rows
                .select(Some(moved(self.rows.selected().unwrap_or(0), self.screen.rows.len()))),
        }
        Action::Redraw
    }

    pub fn draw(&mut self) -> io::Result<()> {
        let Self { terminal, mode, screen, rows, annotation, findings, scroll, search, .. } = self;
        let mut status = Vec::new();
        status.extend(self.paused.then(|| "PAUSED".to_owned()));
        status.extend((!search.is_empty()).then(|| format!("search: {}", plain(search))));
        let codes: BTreeSet<_> =
            findings.iter().map(|finding| plain(finding.code.as_str())).collect();
        let codes = Vec::from_iter(codes);
        status.extend((!codes.is_empty()).then(|| format!("f findings: {}", codes.join(", "))));
        let help = match mode {
            Mode::Rows => HELP.into(),
            Mode::Search => format!("/{}_   Enter keep  Esc clear", plain(search)),
            _ => "Esc back  Up, Down scroll  p pause  q quit".into(),
        };
        terminal.draw(|frame| {
            let line = Constraint::Length(1);
            let [top, body, notes, bottom] =
                Layout::vertical([line, Constraint::Fill(1), line, line]).areas(frame.area());
            frame.render_widget(Line::from(&*screen.title).reversed(), top);
            frame.render_widget(Line::from(status.join("  |  ")).yellow(), notes);
            frame.render_widget(Line::from(help).reversed(), bottom);
            match mode {
                Mode::Annotation(_) => {
                    let lines = annotation.iter().skip(*scroll).take(body.height.into());
                    frame.render_widget(List::new(lines.map(|line| heated(line))), body);
                }
                Mode::Findings => {
                    let text: String =
                        findings.iter().skip(*scroll).map(|f| format!("{f}\n\n")).collect();
                    let text = if text.is_empty() { "No findings.".into() } else { text };
                    frame.render_widget(Paragraph::new(text).wrap(Wrap { trim: false }), body);
                }
                Mode::Rows | Mode::Search => {
                    let [heading, list] = Layout::vertical([line, Constraint::Fill(1)]).areas(body);
                    frame.render_widget(Line::from(&*screen.heading).bold(), heading);
                    let lines =
                        screen.rows.iter().map(|row| Line::styled(&*row.text, heat(row.share)));
                    let lines = List::new(lines.chain(screen.remark.as_deref().map(Line::from)));
                    frame.render_stateful_widget(
                        lines.highlight_style(Style::new().reversed()),
                        list,
                        rows,
                    );
                }
            }
        })?;
        Ok(())
    }
}

fn heat(share: f64) -> Style {
    match share {
        5.0.. => Style::new().fg(Color::Red),
        0.5.. => Style::new().fg(Color::Green),
        _ => Style::new(),
    }
}

/// Colours a line of an annotation according to the percentage at its start.
fn heated(line: &str) -> Line<'_> {
    let share = line.split_once('%').and_then(|(share, _)| share.trim().parse().ok());
    Line::styled(line, heat(share.unwrap_or(0.0)))
}
