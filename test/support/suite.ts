export { suite } from "../../src/testing/suite.ts";
