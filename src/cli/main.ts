// `phyllo`, always from the source. The package's command is entry/phyllo.js.
import { main } from "./commands.ts";

await main();
