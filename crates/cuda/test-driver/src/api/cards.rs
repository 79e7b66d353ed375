//! The cards that the driver can pretend to have.

/// The variable that lists the cards by their compute capabilities.
const CARDS_VARIABLE: &str = "CUDA_TEST_CARDS";

pub const MEMORY_BYTES: usize = 4 << 30;
pub const MOST_THREADS: [u32; 3] = [1024, 1024, 64];
pub const MOST_BLOCKS: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
/// The shared memory that a block can have without asking for more.
pub const DEFAULT_SHARED: usize = 48 << 10;

#[derive(Clone, Copy)]
pub struct Model {
    pub capability: u32,
    multiprocessors: u32,
    resident_threads: u32,
    resident_blocks: u32,
    /// The shared memory that a block can ask for.
    pub most_shared: usize,
}

/// A T4, an A100 and an H100.
const MODELS: [Model; 3] = [
    Model {
        capability: 75,
        multiprocessors: 40,
        resident_threads: 1024,
        resident_blocks: 16,
        most_shared: 64 << 10,
    },
    Model {
        capability: 80,
        multiprocessors: 108,
        resident_threads: 2048,
        resident_blocks: 32,
        most_shared: 163 << 10,
    },
    Model {
        capability: 90,
        multiprocessors: 132,
        resident_threads: 2048,
        resident_blocks: 32,
        most_shared: 227 << 10,
    },
];

pub fn chosen() -> Vec<Model> {
    let names = std::env::var(CARDS_VARIABLE).unwrap_or_else(|_| "90,90,80,75".to_owned());
    let model = |name: &str| MODELS.into_iter().find(|model| name.parse() == Ok(model.capability));
    names.split_terminator(',').map(|name| model(name).expect("a card is 75, 80 or 90")).collect()
}

impl Model {
    /// The value of a `CUdevice_attribute`.
    pub fn attribute(&self, attribute: usize) -> Option<u32> {
        let reserved_shared = if self.capability >= 80 { 1024 } else { 0 };
        Some(match attribute {
            1 => MOST_THREADS[0],
            2..=4 => MOST_THREADS[attribute - 2],
            5..=7 => MOST_BLOCKS[attribute - 5],
            8 => DEFAULT_SHARED as u32,
            10 => 32,
            // The registers of a block, and of a multiprocessor.
            12 | 82 => 65_536,
            16 => self.multiprocessors,
            // It is not integrated, and any process may use it.
            18 | 20 => 0,
            // It maps the host's memory, in one address space.
            19 | 41 => 1,
            39 => self.resident_threads,
            75 => self.capability / 10,
            76 => self.capability % 10,
            81 => self.most_shared as u32 + reserved_shared,
            97 => self.most_shared as u32,
            106 => self.resident_blocks,
            111 => reserved_shared,
            _ => return None,
        })
    }
}
