// `scripts/test` runs a narrow matrix of cases, sizes and transports. CI runs the wide one, `scripts/test --wide`.

/** Whether the wide matrix is being run. PEs inherit the variable, so test programs can ask too. */
export const WIDE: boolean = process.env.PHYLLO_TEST_WIDE === "1";

/** One value for each matrix. The wide one must cover the narrow one, since CI runs it alone. */
export const byMatrix = <T>(narrow: T, wide: T): T => (WIDE ? wide : narrow);
