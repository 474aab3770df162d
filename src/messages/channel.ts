export { INTERNAL as OWN } from "./local-handler.ts"; // SHIM
