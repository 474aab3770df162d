import { init } from "phyllo";

await init();
