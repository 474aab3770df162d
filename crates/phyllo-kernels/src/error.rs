//! The one error type, which reaches JavaScript as a `DistributedError`.

use std::fmt;

pub type Result<T> = std::result::Result<T, Error>;

/// The kinds of `DistributedError` that native code raises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A corrupt frame, a failed transfer or a time-out.
    Communication,
    /// An unusable setting, provider or launcher.
    Configuration,
    /// A lost PE or a silent host.
    Network,
    /// The PEs disagree about a collective.
    Parallelism,
    /// Exhausted memory, a freed object or a failed system call.
    Runtime,
    /// A bad index, length, type or operand.
    Tensor,
    /// A PE number that does not exist.
    Topology,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Kind::Communication => "communication",
            Kind::Configuration => "configuration",
            Kind::Network => "network",
            Kind::Parallelism => "parallelism",
            Kind::Runtime => "runtime",
            Kind::Tensor => "tensor",
            Kind::Topology => "topology",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Details {
    pub kind: Kind,
    pub message: String,
    /// The world PEs at fault, where known.
    pub pes: Vec<u32>,
}

/// Boxed, so that a `Result` is small enough to be returned in registers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Details>);

impl std::ops::Deref for Error {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.0
    }
}

impl Error {
    #[cold]
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Error(Box::new(Details { kind, message: message.into(), pes: Vec::new() }))
    }

    /// For `bail!`. Formatting in place would keep every small function that can fail from being inlined.
    #[cold]
    #[inline(never)]
    pub fn formatted(kind: Kind, message: fmt::Arguments<'_>) -> Self {
        Error::new(kind, message.to_string())
    }

    /// A failed system call, with what it was meant to do: "map the heap".
    #[cold]
    pub fn system(purpose: &str, cause: impl fmt::Display) -> Self {
        Error::new(Kind::Runtime, format!("could not {purpose}: {cause}"))
    }

    pub fn blaming(mut self, pes: impl IntoIterator<Item = u32>) -> Self {
        self.0.pes = pes.into_iter().collect();
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Returns early with an error: `bail!(Tensor, "index {index} is out of range")`.
#[macro_export]
macro_rules! bail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::Error::formatted($crate::Kind::$kind, format_args!($($message)+)))
    };
}

/// A size as people write it, such as "1.5 GiB".
pub fn format_bytes(bytes: u64) -> String {
    const UNITS: [&str; 6] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
    let power = (bytes.max(1).ilog2() as usize / 10).min(UNITS.len() - 1);
    let scaled = bytes as f64 / (1u64 << (10 * power)) as f64;
    format!("{} {}", (scaled * 100.0).round() / 100.0, UNITS[power])
}
