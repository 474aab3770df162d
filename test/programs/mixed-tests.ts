import { describeSuite } from "phyllo/testing";

describeSuite(new URL("./mixed-suite.ts", import.meta.url), { pes: 2 });
