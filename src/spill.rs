//! Lists that may outgrow memory. They go to unnamed temporary files, which end with the process.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    fmt::Display,
    io::{BufReader, BufWriter, Read, Seek, Write},
    marker::PhantomData,
};

use serde::{Serialize, de::DeserializeOwned};
use tempfile::SpooledTempFile;

use crate::error::{Error, Result};

/// A spool this small never touches the disk.
const MEMORY_BYTES: usize = 256 << 10;
const BUFFER_BYTES: usize = 32 << 10;
/// How many items are sorted in memory at a time.
const RUN_ITEMS: usize = 100_000;
/// Each run is an open file, so this many are merged into one.
const MAX_RUNS: usize = 128;

/// Items to be read back once, in the order written.
pub struct Spool<T> {
    file: BufWriter<SpooledTempFile>,
    items: u64,
    scratch: Vec<u8>,
    item: PhantomData<T>,
}

impl<T> Default for Spool<T> {
    fn default() -> Self {
        let file = BufWriter::with_capacity(BUFFER_BYTES, SpooledTempFile::new(MEMORY_BYTES));
        Self { file, items: 0, scratch: Vec::new(), item: PhantomData }
    }
}

impl<T: Serialize + DeserializeOwned> Spool<T> {
    pub fn push(&mut self, item: &T) -> Result<()> {
        self.scratch.clear();
        self.scratch = postcard::to_extend(item, std::mem::take(&mut self.scratch)).map_err(failed)?;
        self.items += 1;
        self.file.write_all(&self.scratch.len().to_le_bytes()).map_err(failed)?;
        self.file.write_all(&self.scratch).map_err(failed)
    }

    pub fn count(&self) -> u64 {
        self.items
    }

    pub fn read(self) -> Result<impl Iterator<Item = Result<T>> + use<T>> {
        let mut file = self.file.into_inner().map_err(failed)?;
        file.rewind().map_err(failed)?;
        let (mut file, mut scratch) = (BufReader::with_capacity(BUFFER_BYTES, file), self.scratch);
        Ok((0..self.items).map(move |_| {
            let mut length = [0; size_of::<usize>()];
            file.read_exact(&mut length).map_err(failed)?;
            scratch.resize(usize::from_le_bytes(length), 0);
            file.read_exact(&mut scratch).map_err(failed)?;
            postcard::from_bytes(&scratch).map_err(failed)
        }))
    }
}

/// Small items to be read back once, in ascending order.
pub struct Sorter<T> {
    unsorted: Vec<T>,
    runs: Vec<Spool<T>>,
    run_items: usize,
}

impl<T> Default for Sorter<T> {
    fn default() -> Self {
        Self { unsorted: Vec::new(), runs: Vec::new(), run_items: RUN_ITEMS }
    }
}

impl<T: Ord + Serialize + DeserializeOwned> Sorter<T> {
    pub fn push(&mut self, item: T) -> Result<()> {
        if self.unsorted.len() == self.run_items {
            self.unsorted.sort_unstable();
            let mut run = spooled(self.unsorted.drain(..).map(Ok))?;
            if self.runs.len() == MAX_RUNS {
                self.runs.push(run);
                run = spooled(merge(Vec::new(), std::mem::take(&mut self.runs))?)?;
            }
            self.runs.push(run);
        }
        self.unsorted.push(item);
        Ok(())
    }

    pub fn read(mut self) -> Result<impl Iterator<Item = Result<T>> + use<T>> {
        self.unsorted.sort_unstable();
        merge(self.unsorted, self.runs)
    }
}

fn spooled<T: Serialize + DeserializeOwned>(mut items: impl Iterator<Item = Result<T>>) -> Result<Spool<T>> {
    let mut spool = Spool::default();
    items.try_for_each(|item| spool.push(&item?))?;
    Ok(spool)
}

fn merge<T: Ord + Serialize + DeserializeOwned>(
    in_memory: Vec<T>,
    runs: Vec<Spool<T>>,
) -> Result<impl Iterator<Item = Result<T>>> {
    let mut runs = runs.into_iter().map(Spool::read).collect::<Result<Vec<_>>>()?;
    let (sources, mut in_memory) = (0..=runs.len(), in_memory.into_iter());
    let mut refill = move |heads: &mut BinaryHeap<_>, source: usize| {
        let next = match runs.get_mut(source) {
            Some(run) => run.next().transpose()?,
            None => in_memory.next(),
        };
        heads.extend(next.map(|item| Reverse((item, source))));
        Ok(())
    };
    let mut heads = BinaryHeap::new();
    for source in sources {
        refill(&mut heads, source)?;
    }
    Ok(std::iter::from_fn(move || {
        let Reverse((item, source)) = heads.pop()?;
        Some(refill(&mut heads, source).map(|()| item))
    }))
}

fn failed(cause: impl Display) -> Error {
    Error::unavailable(
        format!("cannot use a temporary file in {}: {cause}", std::env::temp_dir().display()),
        "set TMPDIR to a writable folder with free space",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_come_back_sorted_however_many_runs_they_fill() {
        let mut random = fastrand::Rng::with_seed(1);
        for (count, run_items) in [(0, 3), (3, 3), (4, 3), (1_000, 3), (30_000, 12_000)] {
            let mut items: Vec<_> =
                (0..count).map(|_| (random.u16(..500), "x".repeat(random.usize(..40)))).collect();
            let mut sorter = Sorter { run_items, ..Sorter::default() };
            for item in &items {
                sorter.push(item.clone()).unwrap();
                assert!(sorter.unsorted.len() <= run_items && sorter.runs.len() <= MAX_RUNS);
            }
            items.sort();
            assert_eq!(sorter.read().unwrap().collect::<Result<Vec<_>>>().unwrap(), items);
        }
    }
}
