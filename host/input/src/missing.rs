//! Lists the files that an input needs but the host does not have.

use coretrail_code::images::archive;
use coretrail_decode::ImageId;
use rustc_hash::FxHashSet;

use crate::{Input, model::Sample};

impl Input {
    /// Lists the images whose code was not found, although samples fall in them or trace may pass
    /// through them. Each comes with the path of the device's file that holds it.
    pub fn missing_files(&self) -> Vec<(ImageId, String)> {
        let mut hit = FxHashSet::default();
        for batch in self.sample_batches(&|_| {}) {
            let mut seen = FxHashSet::default();
            for &Sample { tid, time, stack, .. } in &batch.list {
                let view = self.tasks.view(self.tasks.thread_at(tid, time), time);
                if seen.insert((view, stack)) {
                    let frames = batch.stack(stack).frames.iter();
                    hit.extend(frames.filter_map(|&at| Some(self.tasks.resolve(view, at)?.image)));
                }
            }
        }
        let sources = self.trace.iter().flat_map(|trace| &trace.sources);
        let traces_kernel = sources.clone().any(|source| source.traces_kernel != Some(false));
        let missing = self.images.iter().filter(|(id, image)| {
            let is_file = image.path.starts_with('/') && !image.is_anonymous();
            let is_traced = if image.is_kernel() { traces_kernel } else { self.trace.is_some() };
            is_file && (is_traced || hit.contains(id)) && image.code().is_none()
        });
        let file = |path: &str| archive::split(path).map_or(path, |(file, _)| file).to_owned();
        missing.map(|(id, image)| (id, file(&image.path))).collect()
    }
}
