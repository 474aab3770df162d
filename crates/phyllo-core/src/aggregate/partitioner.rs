//! Partitioning a batch's entries by owner, into buckets that each fill at most one frame.

/// What the unfilled buckets of all owners may hold together, so that memory stays flat as the team grows.
const MAX_WAITING_BYTES: usize = 4 << 20;
const MIN_BUCKET_BYTES: usize = 2 << 10;

/// Entries for one owner, in the batch's order.
pub struct Bucket<Address> {
    pub owner: usize,
    pub addresses: Vec<Address>,
    /// Where each entry is in the batch.
    pub positions: Vec<usize>,
    bytes: usize,
}

impl<Address> Bucket<Address> {
    fn new(owner: usize, capacity: usize) -> Self {
        Bucket { owner, addresses: Vec::with_capacity(capacity), positions: Vec::with_capacity(capacity), bytes: 0 }
    }
}

pub struct Partitioner<Address> {
    /// By owner.
    open: Vec<Bucket<Address>>,
    /// Oldest first.
    pub full: Vec<Bucket<Address>>,
    bucket_bytes: usize,
}

impl<Address> Partitioner<Address> {
    pub fn new(owners: usize, frame_bytes: usize) -> Self {
        let bucket_bytes = frame_bytes.min((MAX_WAITING_BYTES / owners).max(MIN_BUCKET_BYTES));
        Partitioner { open: (0..owners).map(|owner| Bucket::new(owner, 0)).collect(), full: Vec::new(), bucket_bytes }
    }

    /// An entry that is longer than a bucket gets one to itself.
    #[inline]
    pub fn push(&mut self, owner: usize, address: Address, position: usize, bytes: usize) {
        let bucket = &mut self.open[owner];
        if bucket.bytes + bytes > self.bucket_bytes && !bucket.positions.is_empty() {
            let next = Bucket::new(owner, bucket.positions.len());
            self.full.push(std::mem::replace(bucket, next));
        }
        bucket.addresses.push(address);
        bucket.positions.push(position);
        bucket.bytes += bytes;
    }

    /// The buckets that are left. Those of one owner are in the batch's order.
    pub fn finish(mut self) -> Vec<Bucket<Address>> {
        self.full.extend(self.open.into_iter().filter(|bucket| !bucket.positions.is_empty()));
        self.full
    }
}
