/** The longest delay of a timer. One that is set for longer fires at once. */
export const MAX_TIMER_MS: number = 2 ** 31 - 1;
