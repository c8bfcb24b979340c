//! Divides the samples of a function further: by instruction, or by the data that they accessed.

use std::ops::Range;

use coretrail_code::tasks::MappingView;
use coretrail_decode::ImageId;
use coretrail_input::{
    Input,
    model::{Filter, Metric},
    progress::ProgressFn,
};
use rustc_hash::FxHashMap;

use super::{Counts, Key, Profile, Resolver, Row};

/// Every Arm core that has SPE has cache lines of this size.
const CACHE_LINE: u64 = 64;

/// What tells a row from the other rows of its function. A field is set if a key asks for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Detail {
    /// The link-time address of the sampled instruction.
    pub instruction: Option<u64>,
    /// The address that a load or a store accessed.
    pub data_address: Option<u64>,
    /// The start of the cache line that holds that address.
    pub cache_line: Option<u64>,
    /// The variable that holds that address, as an index into [`Profile::data_symbols`].
    pub data_symbol: Option<u32>,
}

impl Profile {
    /// Counts the samples that pass `filter`, in rows that are divided by the details among `keys`.
    /// With a key for data, only loads and stores are counted.
    pub fn of_details(
        input: &Input,
        keys: &[Key],
        filter: &Filter,
        progress: ProgressFn<'_>,
    ) -> Self {
        let mut resolver = Resolver::new(input);
        let mut data = DataSymbols {
            input,
            images: FxHashMap::default(),
            ids: FxHashMap::default(),
            names: Vec::new(),
        };
        let mut sums = FxHashMap::<_, Counts>::default();
        let wants = |key| keys.contains(&key);
        let is_about_data = keys.iter().any(|key| key.is_about_data());
        for batch in input.sample_batches(progress) {
            for sample in &batch.list {
                let address = sample.operation.map(|it| it.data_address).filter(|&it| it != 0);
                let (scope, view) = resolver.place(sample);
                if is_about_data && address.is_none() || !filter.admits(input, scope) {
                    continue;
                }
                let frame = resolver.frames(view, batch.stack(sample.stack))[0];
                let location = frame.location.filter(|_| wants(Key::Instruction));
                let detail = Detail {
                    instruction: location
                        .map(|(image, offset)| input.images.get(image).shown_address(offset)),
                    data_address: address.filter(|_| wants(Key::DataAddress)),
                    cache_line: address
                        .filter(|_| wants(Key::CacheLine))
                        .map(|it| it & !(CACHE_LINE - 1)),
                    data_symbol: address
                        .filter(|_| wants(Key::DataSymbol))
                        .map(|it| data.at(view, it)),
                };
                *sums.entry((frame.function, scope, sample.event, detail)).or_default() +=
                    Counts::of(sample);
            }
        }
        let mut profile =
            Self { functions: resolver.functions, data_symbols: data.names, ..Self::default() };
        for ((function, scope, event, detail), counts) in sums {
            let index = Some(profile.details.len() as u32);
            profile.rows.push(Row {
                function,
                scope,
                metric: Metric::Event(event),
                counts,
                detail: index,
            });
            profile.details.push(detail);
        }
        profile
    }
}

/// An image in an address space, with its data.
struct LoadedImage {
    addresses: Range<u64>,
    image: ImageId,
    /// What the loader has added to each link-time address.
    bias: u64,
}

/// Finds the variables at data addresses. Only code mappings are recorded, but an image's data lies
/// at a fixed distance from its code.
struct DataSymbols<'a> {
    input: &'a Input,
    images: FxHashMap<MappingView, Vec<LoadedImage>>,
    /// The number of each name. The key has an image and the link-time address of a variable in it,
    /// as far as they are known, and whether the address is the kernel's.
    ids: FxHashMap<(Option<ImageId>, Option<u64>, bool), u32>,
    names: Vec<String>,
}

impl DataSymbols<'_> {
    fn at(&mut self, view: MappingView, address: u64) -> u32 {
        let Self { input, images, ids, names } = self;
        let images = images.entry(view).or_insert_with(|| loaded_images(input, view));
        let loaded = images.iter().find(|it| it.addresses.contains(&address));
        let image = loaded.map(|it| input.images.get(it.image));
        let variable = loaded
            .zip(image)
            .and_then(|(it, image)| image.variables().at(address.wrapping_sub(it.bias)));
        let is_kernel = (address as i64) < 0;
        *ids.entry((loaded.map(|it| it.image), variable.map(|it| it.addresses.start), is_kernel))
            .or_insert_with(|| {
                names.push(match (image, variable) {
                    (Some(image), Some(variable)) => {
                        format!("{} ({})", variable.demangled(), image.name())
                    }
                    (Some(image), None) => format!("[other data of {}]", image.name()),
                    (None, _) if is_kernel => "[kernel data]".into(),
                    (None, _) => "[heap, stack or other mapping]".into(),
                });
                names.len() as u32 - 1
            })
    }
}

fn loaded_images(input: &Input, view: MappingView) -> Vec<LoadedImage> {
    let load = |mapping: coretrail_code::tasks::Mapping| {
        let segments = input.images.get(mapping.image).segments();
        let mapped = mapping.file_offset.0
            ..mapping.file_offset.0.saturating_add(mapping.end.0 - mapping.start.0);
        let text = segments.iter().find(|it| {
            it.executable
                && it.offset.0 < mapped.end
                && mapped.start < it.offset.0.saturating_add(it.size)
        })?;
        let bias = mapping
            .start
            .0
            .wrapping_sub(mapped.start)
            .wrapping_add(text.offset.0)
            .wrapping_sub(text.address.0);
        let start = segments.iter().map(|it| it.address.0).min()?;
        let end = segments.iter().map(|it| it.address.0.saturating_add(it.size)).max()?;
        Some(LoadedImage {
            addresses: start.wrapping_add(bias)..end.wrapping_add(bias),
            image: mapping.image,
            bias,
        })
    };
    let mappings = input.tasks.mappings(view).into_iter();
    mappings.filter(|it| !input.images.get(it.image).is_anonymous()).filter_map(load).collect()
}
