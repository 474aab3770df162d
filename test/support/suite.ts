export { suite } from "../../src/testing/index.ts";
