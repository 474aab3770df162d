//! When the progress thread last had work, which decides how long it polls before it sleeps.
//!
//! A provider that carries out RMA and atomics in software leaves no trace of them, and asking its descriptor delays
//! the peer. So a poll that takes much longer than an empty one counts as work too. Only speed depends on that guess.

use std::time::{Duration, Instant};

/// How much slower a poll must be to count: more than a few cache misses, and less than a system call that moves data.
const MARGIN: Duration = Duration::from_micros(1);
/// Guesses alone keep the thread awake for no longer than this, however noisy the machine.
const LONGEST_GUESS: Duration = Duration::from_millis(25);

pub struct Activity {
    last_work: Instant,
    /// The last work that a poll reported, as opposed to a guess.
    last_certain: Instant,
    /// What a poll takes when it finds nothing.
    empty_poll: Duration,
    /// Whether the thread has kept its core since the last poll. If not, cold caches make the next one slow.
    warm: bool,
}

impl Activity {
    pub fn new(now: Instant) -> Activity {
        Activity { last_work: now, last_certain: now, empty_poll: MARGIN, warm: false }
    }

    pub fn idle(&self, now: Instant) -> Duration {
        now - self.last_work
    }

    pub fn note_work(&mut self, now: Instant) {
        (self.last_work, self.last_certain) = (now, now);
    }

    pub fn note_pause(&mut self) {
        self.warm = false;
    }

    /// Times a poll of the fabric that reported nothing.
    pub fn note_poll(&mut self, start: Instant, end: Instant) {
        let warm = std::mem::replace(&mut self.warm, true);
        if warm && end - start > 2 * self.empty_poll + MARGIN && end - self.last_certain < LONGEST_GUESS {
            self.last_work = end;
        }
        // The estimate creeps up, since more connections make every poll slower.
        self.empty_poll = (end - start).min(self.empty_poll + self.empty_poll / 16 + Duration::from_nanos(1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs polls of these lengths in nanoseconds back to back, and counts those taken for work.
    fn guesses(polls: impl IntoIterator<Item = u64>, pausing: bool) -> usize {
        let mut now = Instant::now();
        let mut activity = Activity::new(now);
        let is_work = |&nanoseconds: &u64| {
            let start = now;
            now += Duration::from_nanos(nanoseconds);
            if pausing {
                activity.note_pause();
            }
            activity.note_poll(start, now);
            activity.idle(now).is_zero()
        };
        polls.into_iter().filter(is_work).count()
    }

    #[test]
    fn a_slow_poll_among_quick_ones_is_work_unless_it_follows_a_pause() {
        let polls = [300, 300, 400, 4000].repeat(100);
        assert_eq!([guesses(polls.clone(), false), guesses(polls, true)], [100, 0]);
    }

    #[test]
    fn polls_that_stay_slow_soon_count_as_empty() {
        assert_eq!(guesses([5000; 50], false), guesses([5000; 1000], false));
    }

    #[test]
    fn guesses_end_without_certain_work() {
        assert_eq!(guesses([300, 999_700].repeat(100), false), 24);
    }
}
