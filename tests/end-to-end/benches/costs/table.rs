//! The results, as a table and as JSON.

use serde_json::json;

use crate::samples::Samples;

struct Row {
    what: String,
    unit: &'static str,
    samples: Samples,
    /// The least and the most that meet the target.
    target: Option<(f64, f64)>,
}

#[derive(Default)]
pub struct Table(Vec<Row>);

fn short(number: f64) -> String {
    let decimals = if (95.0..105.0).contains(&number) && number.fract() != 0.0 {
        2
    } else if number.abs() >= 100.0 || number.fract() == 0.0 {
        0
    } else if number.abs() >= 10.0 {
        1
    } else {
        2
    };
    format!("{number:.decimals$}")
}

impl Table {
    pub fn row(
        &mut self,
        what: &str,
        unit: &'static str,
        samples: impl Into<Samples>,
    ) -> &mut Self {
        self.0.push(Row { what: what.into(), unit, samples: samples.into(), target: None });
        self
    }

    pub fn at_most(&mut self, limit: f64) {
        self.0.last_mut().unwrap().target = Some((f64::NEG_INFINITY, limit));
    }

    pub fn at_least(&mut self, limit: f64) {
        self.0.last_mut().unwrap().target = Some((limit, f64::INFINITY));
    }

    pub fn within(&mut self, least: f64, most: f64) {
        self.0.last_mut().unwrap().target = Some((least, most));
    }

    pub fn print(&self) {
        println!("| what | median | quartiles | target | |\n|---|---|---|---|---|");
        let mut rows = Vec::new();
        for Row { what, unit, samples, target } in &self.0 {
            let [low, median, high] = samples.quartiles();
            let is_met = target.map(|(least, most)| (least..=most).contains(&median));
            let target = target.map(|(least, most)| {
                if least.is_finite() && most.is_finite() {
                    format!("{} to {}", short(least), short(most))
                } else if most.is_finite() {
                    format!("≤ {}", short(most))
                } else {
                    format!("≥ {}", short(least))
                }
            });
            let spread = if samples.0.len() > 1 {
                format!("{} to {}", short(low), short(high))
            } else {
                String::new()
            };
            let verdict = is_met.map_or("", |is_met| if is_met { "met" } else { "**missed**" });
            let value = format!("{} {unit}", short(median));
            println!(
                "| {what} | {} | {spread} | {} | {verdict} |",
                value.trim_end(),
                target.as_deref().unwrap_or("")
            );
            rows.push(json!({
                "what": what, "unit": unit, "median": median, "quartiles": [low, high],
                "samples": samples.0.len(), "target": target, "met": is_met,
            }));
        }
        println!("\n{}", json!(rows));
    }
}
