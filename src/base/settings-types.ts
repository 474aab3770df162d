/** How one kind of setting is written and checked. */
export interface SettingType<T> {
  /** Stands for the value in help. A switch has none. */
  readonly placeholder?: string;
  /** Completes "must be ...". */
  readonly expected: string;
  /** Takes an option's value or a flag's text. Undefined if it is not valid. */
  parse(given: unknown): T | undefined;
}

/** A number, or text such as "1.5GiB" whose unit is one of `units`. */
function quantity(given: unknown, units: Record<string, number>): number {
  if (typeof given === "number") return given;
  const match = typeof given === "string" ? /^(\d+(?:\.\d+)?(?:e\d+)?) ?([a-z]*)$/i.exec(given.trim()) : null;
  return match ? Number(match[1]) * (match[2] ? units[match[2].toLowerCase()] : 1) : Number.NaN;
}

export function count(min: number, max: number): SettingType<number> {
  return {
    placeholder: "N",
    expected: `a whole number from ${min} to ${max}`,
    parse(given) {
      const value = quantity(given, {});
      return Number.isInteger(value) && value >= min && value <= max ? value : undefined;
    },
  };
}

export function choice<const T extends string>(...choices: T[]): SettingType<T> {
  return {
    placeholder: choices.join("|"),
    expected: `one of ${choices.join(", ")}`,
    parse: (given) => choices.find((name) => name === given),
  };
}

export function text(placeholder: string): SettingType<string> {
  return {
    placeholder,
    expected: "a string that is not empty",
    parse: (given) => (typeof given === "string" && given !== "" && !given.includes("\0") ? given : undefined),
  };
}

/** A file that will be written over. A program's name is refused, as `--trace app.ts` would destroy app.ts. */
export const outputFile: SettingType<string> = {
  placeholder: "FILE",
  expected: "a file to write that is not a program, such as trace.json",
  parse: (given) => (/\.[cm]?[jt]sx?$/.test(String(given)) ? undefined : text("").parse(given)),
};

export const toggle: SettingType<boolean> = {
  expected: "true or false (or 1 or 0)",
  parse(given) {
    if (/^(true|1|yes|on)$/i.test(String(given))) return true;
    return /^(false|0|no|off)$/i.test(String(given)) ? false : undefined;
  },
};

const BYTES: Record<string, number> = { b: 1 };
for (const [index, prefix] of ["k", "m", "g", "t"].entries()) {
  BYTES[prefix] = BYTES[`${prefix}ib`] = 1024 ** (index + 1);
  BYTES[`${prefix}b`] = 1000 ** (index + 1);
}

export const size: SettingType<number> = {
  placeholder: "SIZE",
  expected: "a size above 0, such as 65536, 512MiB or 4GiB",
  parse(given) {
    const bytes = Math.floor(quantity(given, BYTES));
    return Number.isSafeInteger(bytes) && bytes > 0 ? bytes : undefined;
  },
};

export const duration: SettingType<number> = {
  placeholder: "TIME",
  expected: 'a time above 0 with its unit, such as 500ms, 30s or 5min, or "never"',
  parse(given) {
    if (given === "never" || given === "Infinity") return Infinity;
    // Text needs a unit: a bare number means milliseconds in an option, but `--timeout 30` reads as seconds.
    if (typeof given === "string" && !/[a-z]\s*$/i.test(given)) return undefined;
    const ms = quantity(given, { ms: 1, s: 1000, m: 60_000, min: 60_000, h: 3_600_000 });
    return ms > 0 ? ms : undefined;
  },
};
