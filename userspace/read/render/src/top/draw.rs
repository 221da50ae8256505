//! How the screen looks. It uses bold and reverse, and no colour.

use ratatui::{
    Frame,
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    style::{Style, Stylize},
    text::{Line, Span},
    widgets::{self, Paragraph, Table, TableState},
};
use rocprof_bpf_analysis::live::{Row, Share, Snapshot};

use super::{
    HEADINGS, IDLE_HEADING, cells, idle_reason,
    keys::{Choices, View},
    model_line, state_line,
};
use crate::words::{date, percent, rate, shortened};

const KEYS: &str = "↑↓ select  Enter open  Esc back  s sort  / filter  w save trace  q quit";
/// A narrower screen gives the reason only for the selected row.
const MIN_WIDTH_FOR_REASONS: u16 = 110;
const REASON_WIDTH: u16 = 29;
const MAX_NOTES: usize = 3;

fn right(text: impl Into<String>) -> Line<'static> {
    Line::from(text.into()).right_aligned()
}

fn title(frame: &mut Frame<'_>, area: Rect, choices: &Choices, snapshot: &Snapshot) {
    let tabs = View::ALL.into_iter().zip([" 1 GPUs ", " 2 Containers ", " 3 Processes "]);
    let tabs =
        tabs.map(
            |(view, text)| {
                if view == choices.view { Span::from(text).reversed() } else { text.into() }
            },
        );
    let place = format!("{}  {}", shortened(&snapshot.host, 18), date(snapshot.unix_ns));
    frame.render_widget(right(place), area);
    frame.render_widget(Line::from_iter(tabs), area);
}

fn list(frame: &mut Frame<'_>, area: Rect, choices: &Choices, rows: &[&Row], place: Option<usize>) {
    let marked = |heading: &str, place| {
        format!("{}{heading}", if place == choices.order { "▾" } else { "" })
    };
    let mut name = marked(choices.view.heading(), HEADINGS.len());
    name.extend(choices.within.as_ref().map(|(_, it)| format!(" of {}", shortened(it, 60))));
    let headings = HEADINGS.iter().zip(0..).map(|(it, place)| right(marked(it, place)));
    let reason_width = if area.width >= MIN_WIDTH_FOR_REASONS { REASON_WIDTH } else { 0 };
    let width = usize::from(area.width - reason_width).saturating_sub(48);
    let body = rows.iter().map(|row| {
        let name = format!(
            "{}{}",
            if row.notes.is_empty() { "" } else { "! " },
            choices.view.name_of(row)
        );
        let reason = format!(" {}", idle_reason(row, false)).into();
        let name = [shortened(&name, width).into()].into_iter();
        widgets::Row::new(name.chain(cells(row).map(right)).chain([reason]))
    });
    let widths = [Fill(1), Length(5), Length(9), Length(9), Length(9), Length(8)];
    let widths = widths.into_iter().chain((reason_width > 0).then_some(Length(reason_width)));
    let headings = headings.chain([format!(" {IDLE_HEADING}").into()]);
    let table = Table::new(body, widths)
        .header(widgets::Row::new([Line::from(name)].into_iter().chain(headings)).bold())
        .highlight_symbol("> ")
        .highlight_spacing(widgets::HighlightSpacing::Always)
        .row_highlight_style(Style::new().reversed());
    frame.render_stateful_widget(table, area, &mut TableState::new().with_selected(place));
}

fn shares(frame: &mut Frame<'_>, area: Rect, heading: &str, all: &[Share]) {
    let width = usize::from(area.width).saturating_sub(28);
    let body = all.iter().map(|entry| {
        let bar = "■".repeat((entry.share * 10.0).round().min(10.0) as usize);
        let name = Some(shortened(&entry.name.short, width)).filter(|it| !it.is_empty());
        widgets::Row::new([
            format!("  {}", name.as_deref().unwrap_or("(unnamed)")).into(),
            right(rate(entry.per_second)),
            right(percent(entry.share)),
            bar.into(),
        ])
    });
    let headings =
        widgets::Row::new([format!("  {heading}").into(), right("COUNT/s"), right("TIME")]).bold();
    frame.render_widget(
        Table::new(body, [Fill(1), Length(7), Length(6), Length(10)]).header(headings),
        area,
    );
}

pub fn screen(
    frame: &mut Frame<'_>,
    choices: &Choices,
    snapshot: Option<&Snapshot>,
    message: &str,
) {
    let Some(snapshot) = snapshot else { return frame.render_widget("Listening…", frame.area()) };
    let mut rows = choices.rows(snapshot);
    let mut place = choices.place(&rows);
    if choices.shows_detail {
        rows = rows.get(place).copied().into_iter().collect();
        place = 0;
    }
    let selected = rows.get(place);
    let notes = selected.iter().flat_map(|it| &it.notes).chain(&snapshot.notes).take(MAX_NOTES);
    let notes = notes.map(|note| Line::from(format!("! {}", shortened(note, 300))));
    let idling = selected.filter(|row| row.idle_reason.is_some());
    let idling =
        idling.map(|row| Line::from(format!("  Idle mostly while {}", idle_reason(row, true))));
    let state = selected.filter(|row| !row.state.is_empty()).map(|row| Line::from(state_line(row)));
    let model = selected.and_then(|row| model_line(row)).map(Line::from);
    let notes: Vec<_> = state.into_iter().chain(model).chain(idling).chain(notes).collect();
    let listed = (rows.len().max(1) + 2).min(usize::from(frame.area().height) / 2) as u16;
    let parts =
        [Length(2), Length(listed), Fill(1), Fill(1), Length(notes.len() as u16), Length(1)];
    let [top, middle, kernels, calls, remarks, bottom] =
        Layout::vertical(parts).areas(frame.area());
    title(frame, top, choices, snapshot);
    list(frame, middle, choices, &rows, selected.map(|_| place));
    match selected {
        Some(row) => {
            shares(frame, kernels, "ITS KERNELS", &row.kernels);
            shares(frame, calls, "ITS CALLS", &row.calls);
        }
        None if choices.filter.is_empty() => {
            frame.render_widget("  No process has made a ROCm call yet.", kernels)
        }
        None => frame.render_widget("  Nothing matches the filter.", kernels),
    }
    frame.render_widget(Paragraph::new(notes), remarks);
    let last_line = match &choices.filter[..] {
        _ if !message.is_empty() => message.into(),
        filter if choices.is_typing => format!("Filter: {filter}_"),
        "" => KEYS.into(),
        filter => format!("Filter: {filter}  (Esc clears it)"),
    };
    frame.render_widget(Line::from(shortened(&last_line, 300)).reversed(), bottom);
}
