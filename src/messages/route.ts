export type { RemoteHandler as Route } from "./remote-handler.ts"; // SHIM
