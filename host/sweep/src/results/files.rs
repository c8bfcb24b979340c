//! Derives results from a sweep's folder, and writes the files that present them.

use coretrail_format::Failure;

use super::{Results, html, junit};
use crate::Folder;

impl Folder {
    /// Computes the results from the runs that the folder holds now.
    pub fn results(&self) -> Results {
        Results::new(self)
    }
}

impl Results {
    /// Writes the CSV, JSON, JUnit and HTML files into `folder`.
    pub fn write(&self, folder: &Folder) -> Result<(), Failure> {
        folder.write("results.csv", &self.results_csv())?;
        folder.write("results.jsonl", &self.results_jsonl())?;
        folder.write("summary.csv", &self.summary_csv())?;
        folder.write("summary.json", self.summary_json().as_bytes())?;
        folder.write("junit.xml", junit::document(self).as_bytes())?;
        for comparison in self.series.iter().filter_map(|series| series.comparison.as_ref()) {
            comparison
                .page
                .iter()
                .try_for_each(|name| folder.write(name, &comparison.page_content))?;
        }
        folder.write("report.html", html::page(self).as_bytes())
    }
}
