import { expect, test } from "bun:test";
import { $ } from "bun";
import { ROOT } from "./support/jobs.ts";

test("the shipped declarations accept right programs, generic ones too, and refuse wrong ones", async () => {
  const { stdout, exitCode } = await $`${process.execPath} --bun node_modules/.bin/tsc -p test/types`
    .cwd(ROOT)
    .nothrow()
    .quiet();
  expect([stdout.toString(), exitCode]).toEqual(["", 0]);
});
